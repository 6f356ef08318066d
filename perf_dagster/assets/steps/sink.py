"""Hands a job's tables to Dagster: as DataFrames for the IO manager, or as written at `destination`."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import dagster as dg

from perf_dagster.assets.layout import Layout, path_of_period
from perf_dagster.assets.steps.previews import Previews
from perf_dagster.engine.errors import GuardError
from perf_dagster.engine.job import Job
from perf_dagster.engine.judging.judgement import Judgement
from perf_dagster.engine.sink import Sink
from perf_dagster.engine.table_sink import TableSink
from perf_dagster.inputs import shown_path
from perf_dagster.results.destination import check_writable, refuse_overwriting_source
from perf_dagster.results.parquet import write_parquet
from perf_dagster.results.tables import Schemas, as_frame
from perf_dagster.warehouse import SqlTable
from perf_dagster.warehouse.publish import FAILURES_SUFFIX


class AssetSink(Sink[dg.Output[Any]]):
    def __init__(self, context: dg.AssetExecutionContext, layout: Layout, period: str) -> None:
        self.failures_by_cause: dict[str, Any] = {}  # metadata, for the check too
        self._layout = layout
        self._period = period
        self._previews = Previews(layout, period)
        self._file = layout.destination_file and path_of_period(layout.destination_file, period)
        # Any IO manager that is not known to replace a whole file or object is taken for a database's.
        manager = getattr(context.resources, layout.io_manager)
        if not isinstance(manager, dg.UPathIOManager | dg.InMemoryIOManager):
            self.fixed_columns = ["failures"] if self._file else ["result", "failures"]

    def check(self, schemas: Schemas) -> None:
        if self._period and self.fixed_columns and not self._layout.definition.partition_column:
            raise GuardError(
                "A database IO manager replaces a partition's rows by a column, and the tables have none. "
                'Set partition_column, as in partition_column="day". Nothing was sent.'
            )
        if self._file is not None:
            if (source := self._layout.source.path) is not None:
                refuse_overwriting_source(self._file, path_of_period(source, self._period))
            check_writable(self._file)

    def write(self, judgement: Judgement, fence: Callable[[], None]) -> Iterator[dg.Output[Any]]:
        self.failures_by_cause = self._previews.failures_by_cause(judgement)
        chunks = list(judgement.tables.failures())
        metadata = self._previews.of_failures(judgement, chunks[0].schema) | self.failures_by_cause
        frame = as_frame(chunks, for_database="failures" in self.fixed_columns)
        fence()
        yield dg.Output(frame, output_name="failures", metadata=metadata)
        if not judgement.verdict.held:
            yield self._result(judgement, fence)

    def _result(self, judgement: Judgement, fence: Callable[[], None]) -> dg.Output[Any]:
        rest = judgement.tables.results()
        first = next(rest)
        chunks, metadata = chain([first], rest), self._previews.of_result(judgement, first.schema)
        if self._file is None:
            frame = as_frame(chunks, for_database="result" in self.fixed_columns)
            fence()
            return dg.Output(frame, output_name="result", metadata=metadata)
        write_parquet(chunks, self._file, fence)
        metadata["path"] = dg.MetadataValue.path(shown_path(self._file))
        return dg.Output(None, output_name="result", metadata=metadata)


class TableAssetSink(TableSink):
    """Both tables are written at once, and Dagster is told afterwards."""

    def __init__(self, table: SqlTable, layout: Layout, job: Job) -> None:
        super().__init__(table, job.definition, job.plans, job.partition)
        self.failures_by_cause: dict[str, Any] = {}
        self._previews = Previews(layout, job.partition.key)

    def write(self, judgement: Judgement, fence: Callable[[], None]) -> Iterator[dg.Output[Any]]:
        yield from super().write(judgement, fence)
        tables, name = judgement.tables, self.table.table
        self.failures_by_cause = self._previews.failures_by_cause(judgement)
        metadata = self._previews.of_failures(judgement, next(tables.failures()).schema)
        yield _table_output("failures", name + FAILURES_SUFFIX, judgement, metadata | self.failures_by_cause)
        if not judgement.verdict.held:
            metadata = self._previews.of_result(judgement, next(tables.results()).schema)
            yield _table_output("result", name, judgement, metadata)


def _table_output(output: str, table: str, judgement: Judgement, metadata: dict[str, Any]) -> dg.Output[None]:
    if judgement.plan.summary.adds_rows:  # the table has more, and counting them would read it all
        metadata["rows_written"] = metadata.pop("dagster/row_count")
    return dg.Output(None, output_name=output, metadata=metadata | {"dagster/table_name": table})


def sink_for(context: dg.AssetExecutionContext, layout: Layout, job: Job) -> AssetSink | TableAssetSink:
    table = layout.destination_table
    return TableAssetSink(table, layout, job) if table else AssetSink(context, layout, job.partition.key)
