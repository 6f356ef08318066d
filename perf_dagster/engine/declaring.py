"""How an option is declared: its default, its description and the rule that its values must meet."""

import math
from collections.abc import Callable, Sequence
from dataclasses import field, fields
from datetime import timedelta
from typing import Any, NamedTuple

from perf_dagster.records import BatchError


class Rule(NamedTuple):
    what: str  # completes "<option> must be ..."
    holds: Callable[[Any], object]


def instance_of(kind: type) -> Rule:
    return Rule(
        f"{'an' if kind.__name__[0] in 'AEIOU' else 'a'} {kind.__name__}",
        lambda value: isinstance(value, kind),
    )


def one_of(*choices: str) -> Rule:
    return Rule(" or ".join(f'"{choice}"' for choice in choices), lambda value: value in choices)


def whole(least: int) -> Rule:
    return Rule(
        f"a whole number of at least {least}",
        lambda value: not isinstance(value, bool | str) and value >= least and value % 1 == 0,
    )


TEXT = Rule("text", lambda value: isinstance(value, str))
NAME = Rule("text that is not blank", lambda value: isinstance(value, str) and value.strip())
FLAG = Rule("True or False", lambda value: value in (True, False))
DURATION = Rule("a positive timedelta", lambda value: value > timedelta(0))
AMOUNT = Rule("a positive number", lambda value: 0 < value < math.inf)
SHARE = Rule("a number above 0 and below 1, such as 0.95", lambda value: 0 < value < 1)
LIST = Rule("a list", lambda value: isinstance(value, Sequence) and not isinstance(value, str))


def option[T](default: T, description: str, rule: Rule | None = None, *, verbatim: bool = False) -> T:
    """A dataclass field. In YAML, a `verbatim` one is taken as written, not as a Jinja template."""
    metadata = {"description": description, "rule": rule, "verbatim": verbatim}
    return field(default=default, metadata=metadata)


def check_options(options: Any) -> None:
    for each in fields(options):
        rule, value = each.metadata.get("rule"), getattr(options, each.name, None)
        if rule is None or (value is None and each.default is None):
            continue
        try:
            holds = rule.holds(value)
        except TypeError:
            holds = False
        if not holds:
            raise BatchError(f"{each.name} must be {rule.what}, not {value!r}.")


def values_of(options: object, group: Any) -> dict[str, Any]:
    """The options' values for the fields of one of their base classes."""
    return {each.name: getattr(options, each.name) for each in fields(group)}
