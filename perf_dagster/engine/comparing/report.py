"""The outcome of `compare`, as tables, as sentences and as HTML."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perf_dagster.engine.comparing import plot
from perf_dagster.inputs import resolve_path
from perf_dagster.policy.statistics import exact_interval, mcnemar_p_value
from perf_dagster.results.amounts import dollars
from perf_dagster.results.destination import replacing

CURRENT, TRUTH = "current", "truth"
SIGNIFICANCE = 0.05
ROWS_IN_NOTEBOOK = 20
ROWS_IN_FILE = 2_000
CELL_CHARS = 500


class Answered(NamedTuple):
    """What one variant said about each row."""

    answers: Sequence[Any]  # a tuple of the compared fields, or None where the row failed
    cost_usd: float | None  # of all the rows, whenever they were bought


@dataclass(frozen=True, repr=False)
class Comparison:
    """How the variants of a batch did on the same rows.

    Attributes:
        table: A row for each variant, the batch's own definition first.
        disagreements: The rows that the variants did not all answer alike, with each one's answer.
        rows: How many rows were asked.
        fields: The output fields that were compared. A row is right if all of them are.
        has_truth: If false, `accuracy` is agreement with the current definition.
    """

    table: pd.DataFrame
    disagreements: pd.DataFrame
    rows: int
    fields: Sequence[str]
    has_truth: bool

    @property
    def findings(self) -> list[str]:
        """A sentence on each variant."""
        current, *others = self.table.to_dict("records")
        return [self._finding(row, current) for row in others]

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """The report as one page that needs no other file. With `path`, it is written there too."""
        page = self._render(is_page=True, rows_shown=ROWS_IN_FILE)
        if path is not None:
            with replacing(resolve_path(path)) as file:
                file.write(page.encode(errors="replace"))
        return page

    def _repr_html_(self) -> str:
        return self._render(is_page=False, rows_shown=ROWS_IN_NOTEBOOK)

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(index=False), *self.findings])

    def _finding(self, row: Mapping[Any, Any], current: Mapping[Any, Any]) -> str:
        name = row["variant"]
        if not self.has_truth:
            return (
                f"{name} agrees with {CURRENT} on {row['accuracy']:.1%} of the rows. "
                "Without right values, nothing says which is better."
            )
        points = (row["accuracy"] - current["accuracy"]) * 100
        if points == 0:
            return f"{name} is as accurate as {CURRENT} on these rows."
        difference = f"{name} is {abs(points):.1f} points {'more' if points > 0 else 'less'} accurate"
        chance = "is beyond chance" if row["p_value"] < SIGNIFICANCE else "could be chance"
        p_value = _p_value(row["p_value"])
        return f"{difference} than {CURRENT}. That {chance} (p {'= ' * p_value[0].isdigit()}{p_value})."

    def _render(self, *, is_page: bool, rows_shown: int) -> str:
        import jinja2

        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters |= {"p_value": _p_value, "dollars": _dollars, "cell": _cell}
        environment.filters["percent"] = "{:.1%}".format
        is_priced = self.table["cost_per_1000"].notna()
        return environment.from_string((files(__package__) / "report.html").read_text("utf-8")).render(
            report=self,
            is_page=is_page,
            measure="Accuracy" if self.has_truth else "Agreement",
            shown=self.disagreements.head(rows_shown),
            plot=plot.Plot(self.table[is_priced]) if is_priced.any() else None,
            frame=plot,
            unpriced=list(self.table["variant"][~is_priced]),
        )


def compare_answers(
    inputs: pd.DataFrame, fields: Sequence[str], truth: Sequence[Any] | None, variants: Mapping[str, Answered]
) -> Comparison:
    """`truth` holds a tuple of `fields` for each row. The first of `variants` is the current definition."""
    standard = variants[CURRENT].answers if truth is None else truth
    is_right = {
        name: np.array([a is not None and a == b for a, b in zip(variant.answers, standard, strict=True)])
        for name, variant in variants.items()
    }
    table = pd.DataFrame(
        _summary(name, variant, is_right[name], None if truth is None else is_right[CURRENT])
        for name, variant in variants.items()
    )
    by_row = zip(*(variant.answers for variant in variants.values()), strict=True)
    differing = [index for index, row in enumerate(by_row) if row.count(row[0]) < len(row)]
    columns = {} if truth is None else {TRUTH: truth}
    columns |= {name: variant.answers for name, variant in variants.items()}
    answers = {
        name if len(fields) == 1 else f"{name}.{field}": [
            None if values[index] is None else values[index][position] for index in differing
        ]
        for position, field in enumerate(fields)
        for name, values in columns.items()
    }
    shown = inputs.iloc[differing].rename(columns=lambda name: f"input.{name}" if name in answers else name)
    disagreements = pd.concat([shown, pd.DataFrame(answers, shown.index, dtype=object)], axis=1)
    return Comparison(table, disagreements, len(standard), fields, truth is not None)


def _summary(name: str, variant: Answered, is_right: Any, is_current_right: Any) -> dict[str, Any]:
    rows, right = len(is_right), int(is_right.sum())
    low, high = exact_interval(right, rows)
    p_value = math.nan
    if is_current_right is not None and name != CURRENT:
        p_value = mcnemar_p_value(
            int((is_right > is_current_right).sum()), int((is_right < is_current_right).sum())
        )
    return {
        "variant": name,
        "accuracy": right / rows,
        "accuracy_low": low,
        "accuracy_high": high,
        "p_value": p_value,
        "failed": sum(answer is None for answer in variant.answers),
        "cost_per_1000": math.nan if variant.cost_usd is None else variant.cost_usd * 1000 / rows,
    }


def _p_value(value: float) -> str:
    return "" if math.isnan(value) else "< 0.001" if value < 0.001 else f"{value:.2g}"


def _dollars(amount: float) -> str:
    return "unknown" if math.isnan(amount) else dollars(amount)


def _cell(value: Any) -> str:
    text = "" if value is None or value is pd.NA else str(value)
    return text if len(text) <= CELL_CHARS else text[: CELL_CHARS - 1] + "…"
