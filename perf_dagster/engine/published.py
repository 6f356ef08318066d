"""The table that a deployment last published, as far as the store knows it."""

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from perf_dagster.results.outcomes import OutcomeReader
from perf_dagster.results.overview import count_values
from perf_dagster.results.tables import beside
from perf_dagster.store.answers import ID_BYTES, ROW_BYTES, label_id
from perf_dagster.store.id_columns import ids_of
from perf_dagster.store.plan_contents import PartKind
from perf_dagster.store.plans import Plan, Plans
from perf_dagster.store.upserted import Line, split_ids

ROW_COUNT = "published_rows"  # in the partition's state
PUBLISHED_AT = "published_at"  # likewise, by the store's clock
LAST_PERIOD = "last_published_period"  # in the batch's state


@runtime_checkable
class ReadableSink(Protocol):
    """The store has no values of an upserted table's earlier nights, so they are read where they went."""

    def label_counts(self, column: str) -> dict[Any, int]: ...

    def read(self) -> pa.Table | None: ...


class PublishedRows:
    """The rows of the published plan or, since an upsert's plan holds only some, of `Plans.upserted`."""

    def __init__(self, plans: Plans, plan: Plan | None, sink: object = None) -> None:
        self.plan = plan
        self.is_upserted = bool(plan and plan.published and plan.summary.upsert)
        self._plans = plans
        self._table = sink if self.is_upserted and isinstance(sink, ReadableSink) else None

    @property
    def count(self) -> int:
        if self.plan is None:
            return 0
        if self.is_upserted:
            return self._plans.upserted.count()
        count: int | None = self._plans.state.get(ROW_COUNT)
        return self.plan.rows if count is None else count

    @property
    def at(self) -> float:
        """When it was published. Of a plan of format 1, only its last verdict's time is known."""
        at: float | None = self._plans.state.get(PUBLISHED_AT)
        last = self._plans.last_verdict(on_plan=self.plan.id) if at is None and self.plan else None
        return at or (last.at if last else 0.0)

    def answers(self, reader: OutcomeReader) -> Iterator[pa.Table]:
        """Our columns of the published rows, in chunks and in any order."""
        if self.plan is None:
            return
        contents = self._plans.contents(self.plan)
        if contents.parts(PartKind.ANSWERS):
            yield from (chunk for _, chunk in contents.scan(PartKind.ANSWERS))
            return
        for _, rows in contents.scan(PartKind.ROWS):  # embeddings, or a plan of format 1
            yield from (reader.read(piece).answers for piece in reader.pieces(rows))

    def label_counts(self, reader: OutcomeReader, column: str) -> Iterator[dict[Any, int]]:
        """How many published rows have each value, in parts that add up."""
        if self._table is not None:
            return iter([self._table.label_counts(column)])
        return (count_values(rows[column]) for rows in self.answers(reader) if column in rows.column_names)

    def results(self, reader: OutcomeReader, constants: dict[str, pa.Scalar]) -> list[pa.Table] | None:
        """The whole published table, in memory."""
        if self._table is not None:
            return None if (whole := self._table.read()) is None else [whole]
        if self.plan is None:
            return None
        carried = pa.concat_tables(
            chunk for _, chunk in self._plans.contents(self.plan).scan(PartKind.CARRIED)
        )
        table = beside(
            carried, 0, pa.concat_tables([*self.answers(reader)] or [reader.answer_schema.empty_table()])
        )
        for name, value in constants.items():
            table = table.append_column(name, pa.repeat(value, len(table)))
        return [table]

    def rows_like(self, rows: pa.Table, stripes: range) -> pa.Table | None:
        """Published plan rows, among them all that share a key with `rows`, which lie in these stripes."""
        if self.is_upserted:
            return self._upserted_like(rows)
        return self.plan and self._plans.contents(self.plan).rows_in(stripes)

    def _upserted_like(self, rows: pa.Table) -> pa.Table:
        keys = dict(zip((id[:ROW_BYTES] for id in ids_of(rows)), rows["key"].to_pylist(), strict=True))
        lines = self._plans.upserted.find(list(keys)).values()
        return pa.table(
            {
                "id": pa.array([line.ids[:ID_BYTES] for line in lines], rows["id"].type),
                "key": pa.array([keys[line.row_id] for line in lines], rows["key"].type),
                "older_id": pa.array([line.older_id for line in lines], rows["id"].type),
                "escalated_id": pa.array(map(_escalated_id, lines), rows["id"].type),
                "inputs": pa.array([line.inputs for line in lines], pa.binary()),
                "failed": pa.array([line.failed_key is not None for line in lines], pa.bool_()),
            }
        )


def _escalated_id(line: Line) -> bytes | None:
    own, *others = split_ids(line.ids)
    return next((id for id in others if id not in (line.older_id, label_id(own))), None)
