"""Reads a plan's good rows back from the store, in source order."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.admin.stand_in import output_of
from perf_dagster.engine.spill import Spill
from perf_dagster.records import BatchError
from perf_dagster.results.outcomes import OutcomeReader
from perf_dagster.results.tables import POSITION, beside
from perf_dagster.store import StoredBatch
from perf_dagster.store.database import ROWS_PER_STATEMENT
from perf_dagster.store.plan_contents import PartKind
from perf_dagster.wire import FORMATS

_NOT_REBUILT = "so the published table cannot be rebuilt from the store."
_WAY_OUT = "Read the asset itself, or export the newest answers with --latest."


class Export:
    """Exactly the published rows, or an error. With `latest`, the newest plan's, held or not."""

    def __init__(self, batch: StoredBatch, period: str, *, latest: bool, raw: bool) -> None:
        plans = batch.plans(period)
        plan = plans.all()[0] if latest else plans.published()
        if plan is None:
            raise BatchError(
                f"{batch.name} has not been published. To export the answers that it has so far, which "
                "its check has not passed, add --latest."
            )
        verdict = batch.plans(period).last_verdict(on_plan=plan.id)
        if not latest and (verdict is None or verdict.verdict.held):
            raise BatchError(
                f"The published plan has been run again and not passed, {_NOT_REBUILT} {_WAY_OUT}"
            )
        self.planned_rows = sum(plan.summary.rows_by_bucket)
        self._batch = batch
        self._latest = latest
        self._judged_at = verdict.at if verdict else 0.0
        self._key_columns = plan.summary.key_columns
        self._contents = plans.contents(plan)
        self._starts = [0, *accumulate(part.row_count for part in self._contents.parts(PartKind.CARRIED))]
        self._reader = OutcomeReader(batch.answers, output_of(plan.summary, raw=raw), FORMATS)

    def chunks(self) -> Iterator[pa.Table]:
        with Spill() as answers, Spill() as bought_since:
            blank = self._regroup(answers, bought_since)
            seen = 0
            for number, (carried, failed) in enumerate(self._carried_and_failed()):
                seen += len(carried)
                start = self._starts[number]
                ours = pa.concat_tables(answers.group(number) or [blank])
                readable = ours[POSITION.name].to_numpy() - start
                is_newer = np.zeros(len(carried), bool)
                for positions in bought_since.group(number):
                    is_newer[positions[POSITION.name].to_numpy() - start] = True
                if self._latest:
                    wanted = ~failed | is_newer
                else:
                    wanted = ~failed
                    _check_as_published(wanted, is_newer, readable)
                yield beside(carried, start, ours.filter(wanted[readable]))
        if seen < self.planned_rows:
            raise _replaced_meanwhile()

    def _regroup(self, answers: Spill, bought_since: Spill) -> pa.Table:
        """Sort the answers from shards into the chunks of the source. Returns an empty table of them."""
        seen = 0
        for _, rows in self._contents.scan(PartKind.ROWS):
            seen += len(rows)
            for start in range(0, len(rows), ROWS_PER_STATEMENT):
                piece = rows.slice(start, ROWS_PER_STATEMENT)
                # In this order, so that an answer that is replaced in between counts as bought since.
                self._add(answers, self._reader.read(piece).answers)
                stored = self._batch.answers.find(piece["id"].to_pylist(), "bought_at").values()
                newer = pa.array([id for id, at in stored if at > self._judged_at], piece["id"].type)
                positions = piece["position"].filter(pc.is_in(piece["id"], newer))
                self._add(bought_since, pa.table({POSITION.name: positions}))
        if seen < self.planned_rows:
            raise _replaced_meanwhile()
        return self._reader.read(rows.slice(0, 0)).answers

    def _add(self, spill: Spill, table: pa.Table) -> None:
        spill.add(table, np.searchsorted(self._starts, table[POSITION.name].to_numpy(), "right") - 1)

    def _carried_and_failed(self) -> Iterator[tuple[pa.Table, Any]]:
        """Each chunk of the source, and a mask of the rows that the gate failed. Both are in source order."""
        failed_keys = (
            key for _, chunk in self._contents.scan(PartKind.FAILURES) for key in self._keys(chunk)
        )
        next_failed = next(failed_keys, None)
        for _, carried in self._contents.scan(PartKind.CARRIED):
            failed = np.zeros(len(carried), bool)
            for index, key in enumerate(self._keys(carried) if next_failed else ()):
                if key == next_failed:
                    failed[index], next_failed = True, next(failed_keys, None)
            yield carried, failed

    def _keys(self, table: pa.Table) -> Iterator[tuple[Any, ...]]:
        return zip(*(table[name].to_pylist() for name in self._key_columns), strict=True)


def _check_as_published(published: Any, is_newer: Any, readable: Any) -> None:
    if (published & is_newer).any():
        raise BatchError(f"Some answers have been bought again since the publish, {_NOT_REBUILT} {_WAY_OUT}")
    if published[readable].sum() < published.sum():
        raise BatchError(
            "Some published replies can be read only by the batch's own output model, which has aliases or "
            "validators that change them. Read the asset itself, or export the replies' text with --raw."
        )


def _replaced_meanwhile() -> BatchError:
    return BatchError("A run published a newer plan during the export. Export again.")
