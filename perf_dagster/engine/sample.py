"""The answers of a few buckets, for a user who is trying a prompt."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.batch import Batch
from perf_dagster.results.outcomes import Outcomes
from perf_dagster.results.tables import POSITION
from perf_dagster.store.plan_contents import PartKind
from perf_dagster.store.plans import Plan

MAX_SAMPLED_BUCKETS = 32
MAX_ROWS_PER_BUCKET = 1_000


@dataclass(frozen=True)
class Sample:
    answers: pa.Table
    failures: pa.Table


def sample_buckets(batch: Batch, plan: Plan, buckets: Collection[int]) -> Iterator[tuple[int, Sample]]:
    """Nothing for a wide run: the gate will judge its rows, and once is enough."""
    if len(buckets) > MAX_SAMPLED_BUCKETS:
        return
    found: dict[int, list[pa.Table]] = {bucket: [] for bucket in buckets}
    for _, rows in batch.plans.contents(plan).scan(PartKind.ROWS):
        for bucket, pieces in found.items():
            room = MAX_ROWS_PER_BUCKET - sum(map(len, pieces))
            if room > 0:
                pieces.append(rows.filter(pc.equal(rows["bucket"], bucket)).slice(0, room))
    for bucket, pieces in found.items():
        rows = pa.concat_tables(pieces)
        outcomes: Outcomes = batch.reader.read(rows)
        yield bucket, Sample(_with_keys(outcomes.answers, rows), _with_keys(outcomes.failures, rows))


def _with_keys(table: pa.Table, rows: pa.Table) -> pa.Table:
    keys = rows["key"].take(pc.index_in(table[POSITION.name], rows["position"]))
    return table.set_column(0, "_key", keys)
