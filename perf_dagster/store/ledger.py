"""What one job has used, over all its processes: attempts, retries and dollars."""

import threading
import uuid
from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict

from perf_dagster.policy import RetryBudget
from perf_dagster.store.database import Database, replace_where
from perf_dagster.store.leases import live_owners
from perf_dagster.store.schema import tallies


class Tally(Struct):
    first_attempts: int = 0
    retries: int = 0
    new_replies: int = 0  # to rows that were never tried before
    new_failures: int = 0  # those of them that were unusable or rejected
    unpriced: int = 0  # replies of unknown cost
    spent_usd: float = 0.0
    charged_usd: float = 0.0  # against the cap: what was spent, plus the most that unknown costs can be
    granted_usd: float = 0.0  # from the cap: what was charged, plus what is reserved


class RetrySnapshot(Struct, frozen=True):
    first_attempts: int
    retries: int
    remaining: int


class Grant(Struct, frozen=True):
    usd: float
    others_may_return_some: bool


class Ledger:
    """One holder's part of a ledger. Change `own`; the next write makes it known to the others."""

    def __init__(self, db: Database, name: str, holder: str | None = None) -> None:
        self.own = Tally()
        self.owner: str | None = None  # while this lease lives, our reservations may still come back
        self._db = db
        self._name = name
        self._holder = holder or uuid.uuid4().hex
        self._all = tallies.c.ledger == name
        self._ours = self._all & (tallies.c.holder == self._holder)
        self._others = self._all & (tallies.c.holder != self._holder)
        sums = (sa.func.coalesce(sa.func.sum(column), 0) for column in tallies.c[Tally.__struct_fields__])
        self._sums = sa.select(*sums)

    def save(self, connection: sa.Connection, **changes: Any) -> None:
        row = {"ledger": self._name, "holder": self._holder, "owner": self.owner}
        row |= asdict(self.own) | changes
        columns = list(tallies.c[*row])
        self._db.insert_many(connection, columns, [tuple(row.values())], replace_where(columns))

    def total(self, connection: sa.Connection | None = None) -> Tally:
        return self._sum(connection, self._all) if connection else self._db.read(self.total)

    def take_retries(self, wanted: int, budget: RetryBudget) -> int:
        """Take as many as the pool holds, up to `wanted`."""

        def take(connection: sa.Connection) -> int:
            others = self._sum(connection, self._others)
            first_attempts = others.first_attempts + self.own.first_attempts
            taken = min(wanted, budget.remaining(first_attempts, others.retries + self.own.retries))
            self.save(connection, retries=self.own.retries + taken)
            return taken

        taken = self._db.write(take, lock=self._name)
        self.own.retries += taken
        return taken

    def reserve(self, *, cap: float, keep: float, least: float, most: float) -> Grant:
        """Set our grant to as much as fits from `least` to `most`, or to `keep` if `least` does not fit."""

        def reserve(connection: sa.Connection) -> Grant:
            room = cap - self._sum(connection, self._others).granted_usd
            usd = min(most, room) if room >= least else keep
            self.save(connection, granted_usd=usd)
            unsettled = sa.exists().where(
                self._others,
                tallies.c.granted_usd > tallies.c.charged_usd,
                tallies.c.owner.in_(live_owners(self._db)),
            )
            return Grant(usd, bool(connection.scalar(sa.select(unsettled))))

        grant = self._db.write(reserve, lock=self._name)
        self.own.granted_usd = grant.usd
        return grant

    def save_by_bucket(self, connection: sa.Connection, by_bucket: dict[str, Any]) -> None:
        self.save(connection)
        connection.execute(tallies.update().where(self._ours).values(by_bucket=by_bucket))

    def by_bucket(self) -> list[dict[str, Any]]:
        """Each holder's own record."""
        return [found for (found,) in self._db.rows(sa.select(tallies.c.by_bucket).where(self._all)) if found]

    def _sum(self, connection: sa.Connection, which: sa.ColumnElement[bool]) -> Tally:
        row = connection.execute(self._sums.where(which)).one()
        # PostgreSQL sums integers as decimals.
        return Tally(*(type(zero)(value) for zero, value in zip(Tally.__struct_defaults__, row, strict=True)))


class RetryLedger:
    """One pool of retries for a whole job, shared by every process that names that job."""

    def __init__(self, db: Database, name: str, budget: RetryBudget) -> None:
        self._db = db
        self._ledger = Ledger(db, name)
        self._budget = budget
        self._lock = threading.Lock()

    def record_first_attempt(self, count: int = 1) -> None:
        if isinstance(count, bool) or not isinstance(count, int) or count < 0:
            raise ValueError(f"count must be a whole number of at least 0, not {count!r}")
        with self._lock:
            self._ledger.own.first_attempts += count
            self._db.write(self._ledger.save)

    def can_retry(self) -> bool:
        return self.snapshot().remaining > 0

    def try_retry(self) -> bool:
        """Take a retry if there is one. After `can_retry`, another process may still get there first."""
        with self._lock:
            return self._ledger.take_retries(1, self._budget) == 1

    def record_retry(self) -> None:
        if not self.try_retry():
            raise ValueError("The job's retry budget is exhausted")

    def snapshot(self) -> RetrySnapshot:
        total = self._ledger.total()
        remaining = self._budget.remaining(total.first_attempts, total.retries)
        return RetrySnapshot(total.first_attempts, total.retries, remaining)
