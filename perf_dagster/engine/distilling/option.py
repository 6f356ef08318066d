"""`Distill`, as a user writes it."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from perf_dagster.engine.declaring import SHARE, check_options, option
from perf_dagster.records import BatchError
from perf_dagster.results.outputs import Output


@dataclass(frozen=True)
class Distill:
    """Let a local classifier learn from the model's answers, and label the rows that it is sure of."""

    agreement: float = option(0.95, "The share of rows that must equal what the model would say.", SHARE)
    confidence: float = option(0.95, "How sure the audit must be of that.", SHARE)
    features: Any = option(None, "An embedding batch with the same key. Without it, the text serves.")

    def __post_init__(self) -> None:
        check_options(self)

    def check(self, output: Output) -> None:
        if others := [each.name for each in output.fields if each.name not in output.labels]:
            raise BatchError(
                f"distill needs an output whose fields are all labels (Literal, Enum or bool), and "
                f"{others[0]!r} is not one. Take it out of the output, or leave distill out."
            )
        if find_spec("sklearn") is None:
            raise BatchError('distill needs scikit-learn: pip install "perf-dagster[distill]".')
