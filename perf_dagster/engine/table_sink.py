"""Publishes a job's two tables to a warehouse."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from perf_dagster.engine.definition import BatchDefinition
from perf_dagster.engine.errors import GuardError, UnusablePlanError
from perf_dagster.engine.judging.judgement import Judgement
from perf_dagster.engine.judging.tables import Partition
from perf_dagster.engine.sink import Sink
from perf_dagster.inputs import for_warehouse
from perf_dagster.results.tables import Schemas
from perf_dagster.store.plans import Plans, Upsert
from perf_dagster.warehouse import SqlTable, Write

TABLE_ROWS = "table_rows"  # in the partition's state: the warehouse's own count when the cursor last moved


class TableSink(Sink[Any]):
    def __init__(
        self, table: SqlTable, definition: BatchDefinition, plans: Plans, partition: Partition
    ) -> None:
        self.table = table
        self._definition = definition
        self._plans = plans
        constants = partition.constants(definition.partition_column)
        self._partition = next(((name, str(value.as_py())) for name, value in constants.items()), None)

    def has_rows(self) -> bool:
        with self.table.published(self._partition) as table:
            return table.has_rows()

    def has_lost_rows(self) -> bool:
        """As after a restore from a backup or a delete by hand. A cursor would never bring them back."""
        return self._count() < (self._plans.state.get(TABLE_ROWS) or 1)

    def label_counts(self, column: str) -> dict[Any, int]:
        with self.table.published(self._partition) as table:
            return table.counts(column) if column in table.existing else {}

    def read(self) -> pa.Table | None:
        with self.table.published(self._partition) as table:
            return table.read().read_all() if table.existing else None

    def check(self, schemas: Schemas) -> None:
        published, keys = self._plans.published(), list(self._definition.rows.key_columns)
        before = published.summary.key_columns if published else keys
        if self._definition.upserts and set(before) != set(keys) and self.has_rows():
            raise GuardError(
                f"The rows of {self.table.table} are keyed by {', '.join(before)}, so an upsert by "
                f"{', '.join(keys)} would overwrite the wrong ones. Drop the table, or name another."
            )
        result, failures = (for_warehouse(schema.empty_table()).schema for schema in schemas)
        self.table.check(result, failures, self._write(None))

    def write(self, judgement: Judgement, fence: Callable[[], None]) -> Iterable[Any]:
        tables, upsert = judgement.tables, judgement.plan.summary.upsert
        if upsert and upsert.from_cursor and self.has_lost_rows():
            raise UnusablePlanError(
                f"The table {self.table.table} was emptied or lost rows after the plan read only the new "
                "ones. Materialize the plan again: it will read them all, and buy none twice."
            )
        results = None if judgement.verdict.held else map(for_warehouse, tables.results())
        self.table.publish(results, map(for_warehouse, tables.failures()), self._write(upsert), fence)
        if upsert and upsert.cursor and not judgement.verdict.held:
            count = self._count()
            fence()
            self._plans.state.set(TABLE_ROWS, count)
        return ()

    def _count(self) -> int:
        with self.table.published(self._partition) as table:
            return table.count()

    def _write(self, upsert: Upsert | None) -> Write:
        published = self._plans.published()
        return Write(
            keys=self._definition.rows.key_columns,
            upserts=self._definition.upserts,
            has_all_rows=upsert is None or upsert.full_refresh,
            has_all_failures=upsert is None or upsert.full_refresh or upsert.cursor is not None,
            partition=self._partition,
            published_columns=published.summary.result_columns if published else (),
        )
