"""How single buckets stand, before the gate has judged them all."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.judging.tables import SourceColumns
from perf_dagster.results.outcomes import OutcomeReader
from perf_dagster.results.tables import FAILURE_SCHEMA, POSITION
from perf_dagster.store.plan_contents import PartKind, PlanContents

SAMPLE_ROWS = 10


@dataclass
class BucketOutcomes:
    answered: int
    failed: int
    unanswered: int  # rows with no reply, usable or not
    answers: pa.Table  # the first few, in source order
    failures: pa.Table


def read_buckets(
    contents: PlanContents, reader: OutcomeReader, buckets: Collection[int]
) -> dict[int, BucketOutcomes]:
    blank = reader.answer_schema.empty_table(), FAILURE_SCHEMA.empty_table()
    found: dict[int, BucketOutcomes] = defaultdict(lambda: BucketOutcomes(0, 0, 0, *blank))
    for _, rows in contents.scan(PartKind.ROWS) if buckets else ():
        for bucket in set(pc.unique(rows["bucket"]).to_pylist()).intersection(buckets):
            ours, so_far = rows.filter(pc.equal(rows["bucket"], bucket)), found[bucket]
            for piece in reader.pieces(ours):
                outcomes = reader.read(piece)
                so_far.answered += len(outcomes.answers)
                so_far.failed += len(outcomes.failures)
                so_far.unanswered += len(piece) - outcomes.bought_by.total()
                so_far.answers = first_rows(so_far.answers, outcomes.answers)
                so_far.failures = first_rows(so_far.failures, outcomes.failures)
    return found


def first_rows(*tables: pa.Table) -> pa.Table:
    table = pa.concat_tables(tables)
    return table.take(table[POSITION.name].to_numpy().argsort()[:SAMPLE_ROWS])


def add_inputs(source: SourceColumns, buckets: Collection[BucketOutcomes]) -> None:
    """Put each sampled row's key and inputs in place of its position, reading the source's chunks once."""
    for name in ("answers", "failures") if buckets else ():
        table = source.with_inputs(pa.concat_tables(getattr(bucket, name) for bucket in buckets))
        for bucket in buckets:
            rows = len(getattr(bucket, name))
            setattr(bucket, name, table.slice(0, rows))
            table = table.slice(rows)
