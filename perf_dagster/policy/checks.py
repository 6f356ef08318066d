"""What a user may require of a batch's answers before they are published."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from perf_dagster.policy.arguments import check_proportion
from perf_dagster.records import BatchError


@dataclass(frozen=True, eq=False)
class Accuracy:
    """Requires the model to be right on labelled rows, which are asked before the table is bought.

    Attributes:
        labelled: An asset, a `Path` or a DataFrame that holds the prompt's inputs and the right values.
        truth: For each output field to test, the column of its right values. A row is right if all match.
        at_least: The share of right rows, from 0 to 1, that the lower confidence bound must reach.
        confidence: Of that bound. A model that is worse than `at_least` passes `1 - confidence` of the time.
        warn_only: If true, a failure is shown, and the table is bought and published all the same.
        name: Of the asset check.
    """

    labelled: Any = field(repr=False)
    truth: Mapping[str, str]
    _: KW_ONLY
    at_least: float
    confidence: float = 0.95
    warn_only: bool = False
    name: str | None = None

    def __post_init__(self) -> None:
        check_truth(self.truth)
        for name in ("at_least", "confidence"):
            check_proportion(name, getattr(self, name))
            if getattr(self, name) == 1:
                raise BatchError(f"{name} must be below 1: no sample can show that every row is right.")
        if self.confidence < 0.5:
            raise BatchError(f"confidence must be 0.5 or more (0.95 is 95%), not {self.confidence!r}.")
        _check_common(self.warn_only, self.name)


@dataclass(frozen=True)
class Drift:
    """Requires a label's shares in the new and renewed rows to be like those in the published table.

    Attributes:
        field: An output field whose values come from a fixed set, or are whole numbers.
        at_most: The largest total variation distance, from 0 to 1. A larger one fails if it is beyond chance.
        warn_only: If true, a failure is shown, and the table is published all the same.
        name: Of the asset check.
    """

    field: str
    _: KW_ONLY
    at_most: float
    warn_only: bool = False
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.field, str):
            raise BatchError(f"Drift takes the name of one output field, not {self.field!r}.")
        check_proportion("at_most", self.at_most)
        _check_common(self.warn_only, self.name)


def check_truth(truth: object) -> None:
    if not (
        isinstance(truth, Mapping) and truth and all(isinstance(n, str) for p in truth.items() for n in p)
    ):
        raise BatchError(
            'truth must give the column of right values for each output field, as in {"team": "true_team"}, '
            f"not {truth!r}."
        )


def _check_common(warn_only: object, name: object) -> None:
    if warn_only not in (True, False):  # the text "false" would count as true
        raise BatchError(f"warn_only must be True or False, not {warn_only!r}.")
    if name is not None and not (isinstance(name, str) and re.fullmatch(r"\w+", name, re.ASCII)):
        raise BatchError(f"A check's name may have only letters, digits and underscores, not {name!r}.")
