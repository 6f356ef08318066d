"""Whether a label's shares in the new rows are like those in the published table."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.checks.check import CheckResult, Evidence, TableCheck
from perf_dagster.engine.published import LAST_PERIOD, PublishedRows
from perf_dagster.inputs.names import listed
from perf_dagster.policy.checks import Drift
from perf_dagster.policy.statistics import Shift, measure_shift
from perf_dagster.records import BatchError
from perf_dagster.results.amounts import counted
from perf_dagster.results.outputs import Output
from perf_dagster.results.overview import count_values
from perf_dagster.results.tables import POSITION
from perf_dagster.results.typed_values import check_fields
from perf_dagster.store.database import pieces
from perf_dagster.store.id_columns import ids_of
from perf_dagster.store.plan_contents import PartKind

if TYPE_CHECKING:
    from perf_dagster.engine.job import Job
    from perf_dagster.engine.judging.tables import Tables

LABELS_SHOWN = 30
MAX_LABELS = 10_000


class DriftCheck(TableCheck):
    def __init__(self, name: str, drift: Drift, output: Output) -> None:
        check_fields(output, [drift.field], "Drift")
        kind = next(field.type for field in output.fields if field.name == drift.field)
        if drift.field not in output.labels and kind not in (pa.string(), pa.int64()):
            raise BatchError(
                f"Drift compares the shares of a label, and {drift.field!r} is of type {kind}. The output's "
                f"labels are {listed(output.labels) or 'none'}."
            )
        self.name = name
        self.description = (
            f"Requires the shares of `{drift.field}` in new rows to be within {drift.at_most:g} of those in "
            "the published table."
        )
        self.warn_only = drift.warn_only
        self._field = drift.field
        self._at_most = drift.at_most

    def evaluate(self, job: Job, tables: Tables, published: PublishedRows) -> CheckResult:
        reference, where = _reference(job, published)
        old = self._counts(reference.label_counts(job.reader, self._field))
        if not old:
            return CheckResult(passed=True, reason=f"No {self._field} is published to compare with.")
        is_new = _new_or_renewed(job, published, tables.source.starts[-1])
        labels = (
            rows[self._field].filter(is_new[rows[POSITION.name].to_numpy()]) for rows in tables.answers()
        )
        new = self._counts(map(count_values, labels))
        if not new:
            return CheckResult(passed=True, reason="No row is new or renewed.", metadata={"new_rows": 0})
        shift = measure_shift(new, old)
        shares = _shares(new, old)
        low, high = shift.interval
        figures = {"distance": shift.distance, "distance_low": low, "distance_high": high}
        return CheckResult(
            passed=not shift.is_drift(self._at_most),
            reason=self._reason(shift, new.total(), where),
            metadata={name: round(value, 4) for name, value in figures.items()}
            | {"at_most": float(self._at_most), "new_rows": new.total(), "published_rows": old.total()},
            evidence={
                "shares": Evidence(
                    (self._field, "published", "new rows", "change"),
                    shares[:LABELS_SHOWN],
                    len(shares),
                    quotes_rows=self._field not in job.definition.output.labels,
                )
            },
        )

    def _counts(self, parts: Iterator[dict[Any, int]]) -> Counter[Any]:
        counts: Counter[Any] = Counter()
        for part in parts:
            counts.update(part)
            if len(counts) > MAX_LABELS:
                raise BatchError(f"{self._field} has over {MAX_LABELS:,} values, so it is not a label.")
        return counts

    def _reason(self, shift: Shift, new_rows: int, where: str) -> str:
        rows = counted(new_rows, "new row")
        seen = f"The shares of {self._field} in {rows} are {shift.distance:.3f} from {where}"
        if shift.distance <= self._at_most:
            return f"{seen}, within at_most={self._at_most:g}."
        if not shift.is_drift(self._at_most):
            return f"{seen}. That is over at_most={self._at_most:g}, but could be chance with so few rows."
        return (
            f"{seen}: {shift.distance - self._at_most:.3f} over at_most={self._at_most:g}, and beyond "
            "chance. Look for a change in the source, the prompt or the model."
        )


def _reference(job: Job, published: PublishedRows) -> tuple[PublishedRows, str]:
    """A new time partition has nothing published, and is compared with the one that last was."""
    is_new_window = published.plan is None and isinstance(job.partition.value, datetime)
    if is_new_window and (period := job.plans.batch_state.get(LAST_PERIOD)):
        plans = job.stored.plans(period, job.plans.deployment)
        return PublishedRows(plans, plans.published()), f"those of the partition {period}"
    return published, "the published ones"


def _new_or_renewed(job: Job, published: PublishedRows, rows_in_source: int) -> Any:
    """By position: whether the published table lacks the row's answer."""
    is_new = np.ones(rows_in_source, bool)
    published_at = published.at
    for part, rows in job.plans.contents(job.own_plan()).scan(PartKind.ROWS):
        if (before := published.rows_like(rows, part.stripes)) is None:
            continue
        same = rows.filter(pc.is_in(rows["id"], before["id"]))
        positions = dict(zip(ids_of(same), same["position"].to_pylist(), strict=True))
        is_new[same["position"].to_numpy()] = False
        for ids in pieces(list(positions)):
            answers = job.stored.answers.find(ids, "bought_at").values()
            is_new[[positions[id] for id, bought_at in answers if bought_at > published_at]] = True
    return is_new


def _shares(new: Counter[Any], old: Counter[Any]) -> list[tuple[str, str, str, str]]:
    """The labels that moved most come first."""
    new_rows, old_rows = new.total(), old.total()
    shares = [
        ("(null)" if label is None else str(label), old[label] / old_rows, new[label] / new_rows)
        for label in new | old
    ]
    shares.sort(key=lambda share: (-abs(share[2] - share[1]), share[0]))
    return [
        (label, f"{was:.1%}", f"{now:.1%}", f"{(now - was) * 100:+.1f} points") for label, was, now in shares
    ]
