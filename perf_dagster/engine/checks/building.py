"""Makes the checks that a user lists, and refuses those that cannot work, when the batch is defined."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from perf_dagster.engine.checks.accuracy import AccuracyCheck
from perf_dagster.engine.checks.check import Check
from perf_dagster.engine.checks.drift import DriftCheck
from perf_dagster.engine.checks.function import FunctionCheck
from perf_dagster.policy.checks import Accuracy, Drift
from perf_dagster.records import BatchError
from perf_dagster.results.outputs import Output

COMMIT = "commit"  # the gate's own check


def build_checks(given: Sequence[Any], output: Output, built_in: Sequence[Check] = ()) -> list[Check]:
    """`built_in` are those that other options bring. They come last: a bad prompt stops before them."""
    several_accuracies = sum(isinstance(each, Accuracy) and not each.name for each in given) > 1
    checks: list[Check] = []
    for number, each in enumerate(given, 1):
        if isinstance(each, Accuracy):
            default = "_".join(["accuracy", *(each.truth if several_accuracies else ())])
            checks.append(AccuracyCheck(each.name or _identifier(default), each, output))
        elif isinstance(each, Drift):
            checks.append(DriftCheck(each.name or _identifier(f"drift_{each.field}"), each, output))
        else:
            name = getattr(getattr(each, "func", each), "__name__", type(each).__name__)
            checks.append(FunctionCheck(f"check_{number}" if name == "<lambda>" else _identifier(name), each))
    checks += built_in
    for name, count in Counter([COMMIT, *(check.name for check in checks)]).items():
        if count > 1:
            raise BatchError(f"Two checks are named {name!r}. Give one a `name`, or rename its function.")
    return checks


def _identifier(name: str) -> str:
    """Dagster takes no other characters."""
    return re.sub(
        r"\W", lambda found: "_" if found[0].isascii() else f"u{ord(found[0]):x}", name, flags=re.ASCII
    )
