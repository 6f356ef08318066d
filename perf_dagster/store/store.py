"""Opens a store, and hands out its parts."""

from collections.abc import Callable
from datetime import timedelta

import sqlalchemy as sa

from perf_dagster.policy import RetryBudget
from perf_dagster.records import BatchError
from perf_dagster.store.answers import Answers
from perf_dagster.store.database import Database
from perf_dagster.store.idempotency import IdempotencyStore
from perf_dagster.store.leases import live_claims
from perf_dagster.store.ledger import Ledger, RetryLedger
from perf_dagster.store.migrations import migrate
from perf_dagster.store.plans import TEMPORARY, Plans
from perf_dagster.store.schema import batches, jobs, plans, tallies
from perf_dagster.store.submissions import Submissions

CONNECT_PATIENCE_S = 15.0

# Users' own stores and ledgers have names apart from those of batches.
_BATCH, _USER = "batch:", "user:"


class Store:
    def __init__(self, url: str) -> None:
        self.db = Database(url)
        # A wrong host or password is reported sooner than the loss of a store that was working.
        try:
            self.id = migrate(self.db.with_timeout(lambda: CONNECT_PATIENCE_S))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.db.close()

    def batch(self, name: str) -> "StoredBatch":
        return StoredBatch(self.db, self._register(_BATCH + name), name)

    def batch_names(self) -> list[str]:
        query = sa.select(batches.c.name).where(batches.c.name.startswith(_BATCH)).order_by(batches.c.name)
        return [name.removeprefix(_BATCH) for (name,) in self.db.rows(query)]

    def idempotency_store(self, name: str, window: timedelta | None = None) -> IdempotencyStore:
        return IdempotencyStore(self.db, self._register(_USER + _checked(name, "name")), window)

    def retry_ledger(self, job: str, budget: RetryBudget) -> RetryLedger:
        return RetryLedger(Ledger(self.db, _USER + _checked(job, "job")), budget)

    def _register(self, name: str) -> int:
        query = sa.select(batches.c.id).where(batches.c.name == name)
        if self.db.value(query) is None:
            self.db.execute(self.db.dialect.insert(batches).values(name=name).on_conflict_do_nothing())
        return int(self.db.value(query))


class StoredBatch:
    def __init__(self, db: Database, id: int, name: str) -> None:
        self.db = db
        self.id = id
        self.name = name
        self.answers = Answers(db, id)
        self.submissions = Submissions(db, id)

    def with_timeout(self, seconds: Callable[[], float]) -> "StoredBatch":
        """The same batch, whose parts all wait this long for a store that is failing."""
        return StoredBatch(self.db.with_timeout(seconds), self.id, self.name)

    def plans(self, period: str = "", deployment: str = TEMPORARY) -> Plans:
        return Plans(self.db, self.id, period, deployment)

    def periods(self) -> list[str]:
        query = sa.select(plans.c.period).where(plans.c.batch == self.id, plans.c.sequence.is_not(None))
        return sorted(period for (period,) in self.db.rows(query.distinct()))

    def ledger(self, job: str, period: str = "", holder: str | None = None) -> Ledger:
        return Ledger(self.db, f"{_BATCH}{self.id}:{job}", self.id, period, holder)

    def claimed_scopes(self) -> set[bytes]:
        return {scope for (scope,) in self.db.rows(live_claims(self.db, self.id))}

    def longest_job_s(self) -> float:
        longest = sa.select(sa.func.max(jobs.c.active_at - jobs.c.started_at)).where(jobs.c.batch == self.id)
        return float(self.db.value(longest) or 0)

    def spent_usd(self) -> float | None:
        """Over every job. None if the cost of any reply is unknown."""
        query = sa.select(sa.func.sum(tallies.c.spent_usd), sa.func.sum(tallies.c.unpriced))
        [(spent, unpriced)] = self.db.rows(query.where(tallies.c.ledger.startswith(f"{_BATCH}{self.id}:")))
        return None if unpriced else float(spent or 0)


def _checked(name: str, argument: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise BatchError(f"{argument} must be text that is not blank, not {name!r}")
    return name
