"""Deletes the answers of a batch that nothing has used for a while."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from enum import Enum, auto

import pyarrow as pa

from perf_dagster.engine.admin.lookup import refuse_while_running
from perf_dagster.engine.spill import Spill
from perf_dagster.records import BatchError
from perf_dagster.store import StoredBatch
from perf_dagster.store.answers import STRIPES
from perf_dagster.store.database import pieces
from perf_dagster.store.id_columns import ids_of
from perf_dagster.store.upserted import upserted_ids


class Kept(Enum):
    """Why an answer stays: the first of these that holds."""

    IN_USE = auto()
    PUBLISHED_LATELY = auto()
    BOUGHT_LATELY = auto()


class Pruning:
    """A survey of what is unused. Nothing goes before `delete`."""

    def __init__(self, batch: StoredBatch, older_than: timedelta, unused: Spill) -> None:
        self.kept: Counter[Kept] = Counter()
        self.unused = self.unpriced = 0
        self.cost_usd = 0.0
        self._batch = batch
        self._unused = unused
        self._since = batch.db.clock() - older_than.total_seconds()
        self._plans = self._plans_if_idle()
        with Spill() as used:
            for ids in self._used_ids():
                _add(used, ids)
            for stripe in range(STRIPES):
                self._survey(stripe, set(_ids(used, stripe)))

    def delete(self) -> None:
        for stripe in range(STRIPES):
            for ids in pieces(_ids(self._unused, stripe)):
                if self._plans_if_idle() != self._plans:
                    raise BatchError("A run has changed the batch's plans, so pruning stopped. Prune again.")
                self._batch.answers.delete(ids)

    def _survey(self, stripe: int, used: set[bytes]) -> None:
        unused = []
        stored = self._batch.answers.in_stripe(stripe, "published_at", "bought_at", "cost_usd")
        for id, published_at, bought_at, cost_usd in stored:
            if id in used:
                self.kept[Kept.IN_USE] += 1
            elif published_at is not None and published_at > self._since:
                self.kept[Kept.PUBLISHED_LATELY] += 1
            elif bought_at > self._since:
                self.kept[Kept.BOUGHT_LATELY] += 1
            else:
                unused.append(id)
                self.unpriced += cost_usd is None
                self.cost_usd += cost_usd or 0
        _add(self._unused, unused)
        self.unused += len(unused)

    def _used_ids(self) -> Iterator[Sequence[bytes]]:
        batch = self._batch
        for submission in batch.submissions.open():
            yield [row.id for row in batch.submissions.rows(submission)]
        yield from upserted_ids(batch.db, batch.id)
        for plans in batch.all_plans():
            for plan in plans.all():
                yield from plans.contents(plan).used_ids()

    def _plans_if_idle(self) -> set[str]:
        refuse_while_running(self._batch, "Prune")
        return self._batch.plan_ids()


@contextmanager
def survey(batch: StoredBatch, older_than: timedelta) -> Iterator[Pruning]:
    with Spill() as unused:
        yield Pruning(batch, older_than, unused)


def _add(by_stripe: Spill, ids: Sequence[bytes]) -> None:
    by_stripe.add(pa.table({"id": pa.array(ids, pa.binary())}), [id[0] for id in ids])


def _ids(by_stripe: Spill, stripe: int) -> list[bytes]:
    return [id for table in by_stripe.group(stripe) for id in ids_of(table)]
