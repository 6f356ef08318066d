"""Opens a plan's source. With upserts, it decides how much of it to read, and what the publish will do."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import pyarrow as pa

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.definition import short_hash
from perf_dagster.engine.options import PlanOptions
from perf_dagster.engine.planning.corrections import PlannedCorrections
from perf_dagster.engine.table_sink import TableSink
from perf_dagster.engine.upserts import CURSOR
from perf_dagster.inputs import canonical_key
from perf_dagster.inputs.identity import function_digest
from perf_dagster.records import BatchError
from perf_dagster.store.plans import Cursor, Upsert
from perf_dagster.warehouse import Position, SqlQuery

if TYPE_CHECKING:
    from perf_dagster.engine.job import Job


class Increment(NamedTuple):
    source: object
    upsert: Upsert | None


@contextmanager
def open_increment(
    job: Job,
    source: object,
    options: PlanOptions,
    sink: object,
    corrections: PlannedCorrections | None,
) -> Iterator[Increment]:
    """Only a `TableSink` takes upserts. For any other, the whole source is read."""
    definition, plans, partition = job.definition, job.plans, job.partition
    if options.full_refresh and not definition.upserts:
        raise BatchError('full_refresh is for write="upsert". Any other run reads the whole source.')
    table = sink if isinstance(sink, TableSink) and definition.upserts else None
    upsert = Upsert(options.full_refresh) if table else None
    if not isinstance(source, SqlQuery):
        yield Increment(source, upsert)
        return

    context, after, named = "", None, []
    if table and source.cursor:
        context = _context(job.bound, table, corrections)
        last = msgspec.convert(plans.state.get(CURSOR), Cursor | None)
        needs_every_row = options.full_refresh or options.refresh
        if last and last.context == context and not needs_every_row and not table.has_lost_rows():
            after = Position(last.query, last.value)
            named = [*plans.upserted.failed_keys(), *map(canonical_key, options.redo)]
    keys = _by_column(named, definition.rows.key_columns) if context else {}

    if missing := source.placeholders - partition.parameters.keys():
        raise BatchError(f"The query has {{{missing.pop()}}}, and this run has no such partition to fill it.")
    # The rows wait in a file, so that no lock or snapshot of the warehouse's is held while we plan.
    with tempfile.TemporaryFile() as file:
        with (
            source.read(partition.parameters, after, keys) as (rows, position, is_whole),
            pa.ipc.new_stream(file, rows.schema) as writer,
        ):
            for batch in rows:
                writer.write_batch(batch)
        if upsert and position:
            upsert = Upsert(
                upsert.full_refresh, Cursor(context, position.query, position.value), from_cursor=not is_whole
            )
        file.seek(0)
        yield Increment(pa.ipc.open_stream(file), upsert)


def _context(bound: BoundDefinition, sink: TableSink, corrections: PlannedCorrections | None) -> str:
    """A change in any of these reaches rows that are already published, so the cursor starts again."""
    definition = bound.definition
    parts = [bound.definition_hash, definition.output.column_schema, sink.table.address]
    rules: list[object] = [
        corrections and corrections.version,
        definition.distill and definition.distill.agreement,
    ]
    if escalate := definition.escalate:
        when = function_digest(escalate.when) if callable(escalate.when) else repr(escalate.values_that_pick)
        rules += [when, escalate.below_confidence, dict(escalate.params or {})]
    return short_hash([parts, rules])


def _by_column(keys: Sequence[str], columns: Sequence[str]) -> dict[str, list[str]]:
    if len(columns) == 1:
        return {columns[0]: list(keys)}
    try:
        parts = [msgspec.json.decode(key, type=tuple[(str,) * len(columns)]) for key in keys]  # type: ignore[misc]
    except msgspec.DecodeError:
        raise BatchError(f"Each key in `redo` must be a list of values for {', '.join(columns)}.") from None
    return {name: [part[number] for part in parts] for number, name in enumerate(columns)}
