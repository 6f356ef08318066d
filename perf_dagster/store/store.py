"""Opens a store, and hands out its parts."""

from collections.abc import Callable
from contextlib import closing
from datetime import timedelta

import sqlalchemy as sa

from perf_dagster.policy import RetryBudget
from perf_dagster.records import BatchError
from perf_dagster.store.answers import Answers
from perf_dagster.store.database import Database
from perf_dagster.store.dialects import sqlite_file
from perf_dagster.store.idempotency import IdempotencyStore
from perf_dagster.store.leases import live_claims
from perf_dagster.store.ledger import Ledger
from perf_dagster.store.migrations import migrate
from perf_dagster.store.plans import TEMPORARY, Plans
from perf_dagster.store.retry_ledger import RetryLedger
from perf_dagster.store.schema import BATCH_PREFIX, USER_PREFIX, batches, identity, jobs, plans
from perf_dagster.store.submissions import Submissions
from perf_dagster.store.url import parse_url

CONNECT_TIMEOUT_S = 15.0


class NoStoreError(BatchError):
    """The URL names a place that holds no store."""


class Store:
    def __init__(self, url: str) -> None:
        self.db = Database(url)
        # A wrong host or password is reported sooner than the loss of a store that was working.
        try:
            self.id = migrate(self.db.with_timeout(lambda: CONNECT_TIMEOUT_S))
        except BaseException:
            self.close()
            raise

    @classmethod
    def existing(cls, url: str) -> Store:
        """Open a store, and create none."""
        parsed = parse_url(url)
        if parsed.get_backend_name() == "sqlite" and not (path := sqlite_file(parsed)).is_file():
            raise NoStoreError(f"There is no store at {path}.")
        with closing(Database(url).with_timeout(lambda: CONNECT_TIMEOUT_S)) as db:
            if not db.read(lambda connection: sa.inspect(connection).has_table(identity.name)):
                raise NoStoreError(f"There is no store in the database at {db.name}.")
        return cls(url)

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.db.close()

    def batch(self, name: str) -> StoredBatch:
        return StoredBatch(self.db, self._register(BATCH_PREFIX + name), name)

    def batch_names(self) -> list[str]:
        query = (
            sa.select(batches.c.name).where(batches.c.name.startswith(BATCH_PREFIX)).order_by(batches.c.name)
        )
        return [name.removeprefix(BATCH_PREFIX) for (name,) in self.db.rows(query)]

    def idempotency_store(self, name: str, window: timedelta | None = None) -> IdempotencyStore:
        return IdempotencyStore(self.db, self._register(USER_PREFIX + _checked(name, "name")), window)

    def retry_ledger(self, job: str, budget: RetryBudget) -> RetryLedger:
        return RetryLedger(Ledger(self.db, USER_PREFIX + _checked(job, "job")), budget)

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
        self._recorded = (plans.c.batch == id) & plans.c.sequence.is_not(None)

    def with_timeout(self, seconds: Callable[[], float]) -> StoredBatch:
        """The same batch, whose parts all wait this long for a store that is failing."""
        return StoredBatch(self.db.with_timeout(seconds), self.id, self.name)

    def plans(self, period: str = "", deployment: str = TEMPORARY) -> Plans:
        return Plans(self.db, self.id, period, deployment)

    def all_plans(self) -> list[Plans]:
        """For each deployment and partition that has a plan."""
        owners = sa.select(plans.c.deployment, plans.c.period).where(self._recorded).distinct()
        return [self.plans(period, deployment) for deployment, period in sorted(self.db.rows(owners))]

    def plan_ids(self) -> set[str]:
        return {id for (id,) in self.db.rows(sa.select(plans.c.id).where(self._recorded))}

    def ledger(self, job: str, period: str = "", holder: str | None = None) -> Ledger:
        return Ledger(self.db, f"{BATCH_PREFIX}{self.id}:{job}", self.id, period, holder)

    def claimed_scopes(self) -> set[bytes]:
        return {scope for (scope,) in self.db.rows(live_claims(self.db, self.id))}

    def longest_job_s(self) -> float:
        longest = sa.select(sa.func.max(jobs.c.active_at - jobs.c.started_at)).where(jobs.c.batch == self.id)
        return float(self.db.value(longest) or 0)


def _checked(name: str, argument: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise BatchError(f"{argument} must be text that is not blank, not {name!r}")
    return name
