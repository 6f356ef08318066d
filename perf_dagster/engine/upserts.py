"""What the store keeps of an upsert, so that it still knows the whole table.

Lines are saved before the warehouse commits, and removed after. So after a crash the store may know a row
that the table lacks, which costs nothing, but never the reverse.
"""

from collections.abc import Callable, Collection

import pyarrow as pa
from msgspec import to_builtins

from perf_dagster.engine.judging.judgement import Judgement
from perf_dagster.results.tables import POSITION
from perf_dagster.store.answers import ID_BYTES, ROW_BYTES, STRIPES
from perf_dagster.store.database import ROWS_PER_STATEMENT
from perf_dagster.store.id_columns import ids_of
from perf_dagster.store.plan_contents import PartKind
from perf_dagster.store.plans import Plan, Plans
from perf_dagster.store.upserted import Line, split_ids

CURSOR = "cursor"  # in the partition's state


class UpsertRecord:
    """For one publish, of any kind: a replace may follow upserts."""

    def __init__(self, plans: Plans, judgement: Judgement, fence: Callable[[], None]) -> None:
        self._plans = plans
        self._lines = plans.upserted
        self._judgement = judgement
        self._upsert = judgement.plan.summary.upsert
        self._previous = plans.published()
        self._fence = fence
        self._mended: list[Line] = []

    def before_writing(self) -> None:
        upsert, previous = self._upsert, self._previous
        if self._judgement.verdict.held:
            return
        if not (upsert and upsert.from_cursor) and self._plans.state.get(CURSOR):
            self._fence()
            self._plans.state.set(CURSOR, None)  # the table is about to stop being what it describes
        if upsert is None:
            return
        if previous is not None and previous.summary.upsert is None:
            self._save(previous, ())
        failures = self._judgement.tables.failed_rows()
        failed = {position for chunk in failures for position in chunk[POSITION.name].to_pylist()}
        self._save(self._judgement.plan, failed)

    def after_writing(self) -> dict[str, object]:
        """Returns the state to save with the publish."""
        upsert, previous = self._upsert, self._previous
        self._lines.save(self._mended)
        if upsert.full_refresh if upsert else previous and previous.summary.upsert:
            self._remove_others()
        return {CURSOR: to_builtins(upsert.cursor)} if upsert and upsert.cursor else {}

    def _save(self, plan: Plan, failed: Collection[int]) -> None:
        for _, rows in self._plans.contents(plan).scan(PartKind.ROWS):
            if "inputs" not in rows.column_names:  # a plan of format 1, which was never in a warehouse
                return
            self._fence()
            for start in range(0, len(rows), ROWS_PER_STATEMENT):
                self._save_lines(_lines_of(rows.slice(start, ROWS_PER_STATEMENT), failed))

    def _save_lines(self, lines: list[Line]) -> None:
        before = self._lines.find([line.row_id for line in lines])
        changed, left = [], []
        for line in lines:
            old = before.get(line.row_id)
            if old and old.failed_key and not line.failed_key:
                self._mended.append(line)
                line = line._replace(failed_key=old.failed_key)  # read again until it is in the table
            if old and old.ids != line.ids:
                left += split_ids(old.ids)
            if old != line:
                changed.append(line)
        self._plans.mark_last_published(left)
        self._lines.save(changed)

    def _remove_others(self) -> None:
        """Leave only the plan's own lines, and none if it is a replace."""
        contents, first = self._plans.contents(self._judgement.plan), 0
        for part, rows in contents.scan(PartKind.ROWS) if self._upsert else ():
            self._remove(range(first, part.last_stripe + 1), {id[:ROW_BYTES] for id in ids_of(rows)})
            first = part.last_stripe + 1
        self._remove(range(first, STRIPES), ())

    def _remove(self, stripes: range, unless: Collection[bytes]) -> None:
        for stripe in stripes:
            if gone := [line for line in self._lines.in_stripe(stripe) if line.row_id not in unless]:
                self._fence()
                self._plans.mark_last_published([id for line in gone for id in split_ids(line.ids)])
                self._lines.delete([line.row_id for line in gone])


def _lines_of(rows: pa.Table, failed: Collection[int]) -> list[Line]:
    ids = [rows[field.name].to_pylist() for field in rows.schema if field.type == pa.binary(ID_BYTES)]
    older_ids = rows["older_id"].to_pylist() if "older_id" in rows.column_names else [None] * len(rows)
    keys, positions, inputs = (rows[name].to_pylist() for name in ("key", "position", "inputs"))
    return [
        Line(
            own[0][:ROW_BYTES],
            b"".join(filter(None, own)),
            older_id,
            digest,
            key.encode() if position in failed else None,
        )
        for own, older_id, digest, key, position in zip(
            zip(*ids, strict=True), older_ids, inputs, keys, positions, strict=True
        )
    ]
