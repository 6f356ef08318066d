"""Deletes the answers of a batch that nothing uses any more."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import sqlalchemy as sa

from perf_dagster.engine.spill import Spill
from perf_dagster.records import BatchError
from perf_dagster.store import StoredBatch
from perf_dagster.store.answers import SHARDS
from perf_dagster.store.database import ROWS_PER_STATEMENT, pieces
from perf_dagster.store.plan_contents import PartKind
from perf_dagster.store.plans import IDLE_JOB_S
from perf_dagster.store.schema import plan_duplicates, plans


class Pruning:
    """A survey of what is unused. Nothing goes before `delete`."""

    def __init__(self, batch: StoredBatch, unused: Spill) -> None:
        self.kept = self.unused = self.unpriced = 0
        self.cost_usd = 0.0
        self._batch = batch
        self._unused = unused
        self._plans = self._plans_if_idle()
        with Spill() as used:
            for ids in self._used_ids():
                _add(used, ids)
            for shard in range(SHARDS):
                self._survey(shard, set(_ids(used, shard)))

    def delete(self) -> None:
        for shard in range(SHARDS):
            for ids in pieces(_ids(self._unused, shard)):
                if self._plans_if_idle() != self._plans:
                    raise BatchError("A run has changed the batch's plans, so pruning stopped. Prune again.")
                self._batch.answers.delete(ids)

    def _survey(self, shard: int, used: set[bytes]) -> None:
        stored = self._batch.answers.in_shard(shard, "cost_usd")
        costs = {id: cost for id, cost in stored if id not in used}
        _add(self._unused, list(costs))
        self.kept += len(stored) - len(costs)
        self.unused += len(costs)
        self.unpriced += sum(cost is None for cost in costs.values())
        self.cost_usd += sum(filter(None, costs.values()))

    def _used_ids(self) -> Iterator[Sequence[bytes]]:
        batch = self._batch
        for submission in batch.submissions.open():
            yield [row.id for row in batch.submissions.rows(submission)]
        for period in batch.periods():
            for plan in batch.plans(period).all():
                for _, rows in batch.plans(period).contents(plan).scan(PartKind.ROWS):
                    yield rows["id"].to_pylist()
                yield from self._sources_of_twins(plan.id)

    def _sources_of_twins(self, plan: str) -> Iterator[list[bytes]]:
        query = sa.select(plan_duplicates.c.id, plan_duplicates.c.source_id).where(
            plan_duplicates.c.plan == plan
        )
        query = query.order_by(plan_duplicates.c.id).limit(ROWS_PER_STATEMENT)
        after = b""
        while twins := self._batch.db.rows(query.where(plan_duplicates.c.id > after)):
            yield [twin.source_id for twin in twins]
            after = twins[-1].id

    def _plans_if_idle(self) -> set[str]:
        batch = self._batch
        if batch.claimed_scopes():
            raise BatchError(f"A run of {batch.name} is sending or publishing. Prune when it has ended.")
        is_draft = plans.c.sequence.is_(None)
        current = ~is_draft | (plans.c.planned_at > batch.db.now - IDLE_JOB_S)
        found = dict(batch.db.rows(sa.select(plans.c.id, is_draft).where(plans.c.batch == batch.id, current)))
        if any(found.values()):
            raise BatchError(
                f"A run of {batch.name} is planning. Prune when it has ended; if it was killed, "
                f"{IDLE_JOB_S // 3600} hours after it began."
            )
        return set(found)


@contextmanager
def survey(batch: StoredBatch) -> Iterator[Pruning]:
    with Spill() as unused:
        yield Pruning(batch, unused)


def _add(by_shard: Spill, ids: Sequence[bytes]) -> None:
    by_shard.add(pa.table({"id": pa.array(ids, pa.binary())}), [id[0] for id in ids])


def _ids(by_shard: Spill, shard: int) -> list[bytes]:
    return [id for table in by_shard.group(shard) for id in table["id"].to_pylist()]
