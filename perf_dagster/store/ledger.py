"""What one job has used, over all its processes: attempts, retries and dollars.

Nothing else changes these counts. Each holder writes only its own totals, so a write is safe to repeat.
"""

import uuid
from collections import defaultdict
from datetime import UTC, datetime

import sqlalchemy as sa
from msgspec import Struct, convert, field, to_builtins
from msgspec.structs import astuple, replace

from perf_dagster.policy import RetryBudget
from perf_dagster.records import Usage
from perf_dagster.store.database import Database, replace_where
from perf_dagster.store.leases import live_owners
from perf_dagster.store.schema import spending, tallies

DAY_S = 86_400


class Tally(Struct):
    first_attempts: int = 0
    retries: int = 0
    new_replies: int = 0  # the first results of rows with nothing known against them
    new_failures: int = 0  # those of them that were unusable or rejected
    unpriced: int = 0  # replies of unknown cost
    lost: int = 0  # rows whose call brought no reply and no usage, and may have been billed
    spent_usd: float = 0.0  # the costs that are known
    charged_usd: float = 0.0  # against the cap: what was spent, plus the most that unknown costs can be
    granted_usd: float = 0.0  # from the cap: what was charged, plus what is reserved
    overrun_usd: float = 0.0  # the most by which a row has cost more than its upper bound

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced or self.lost else self.spent_usd


class BucketTally(Struct, gc=False):
    replies: int = 0  # one for each row, however often it was asked
    failures: int = 0
    unpriced: int = 0  # replies and lost calls
    spent_usd: float = field(default=0.0, name="cost_usd")

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced else self.spent_usd


class _Spent(Struct, gc=False):
    billed: int = 0
    unpriced: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0


class Grant(Struct, frozen=True):
    usd: float
    others_may_return_some: bool


_TALLY = list(tallies.c["ledger", "holder", "period", "owner", *Tally.__struct_fields__])
_SPENDING = list(spending.c["batch", "holder", "day", "model", *_Spent.__struct_fields__])
_REPLACE_TALLY, _REPLACE_SPENDING = replace_where(_TALLY), replace_where(_SPENDING)
_TOTALS = sa.select(
    *(
        sa.func.coalesce((sa.func.max if column.name == "overrun_usd" else sa.func.sum)(column), 0)
        for column in tallies.c[Tally.__struct_fields__]
    )
)


class Ledger:
    """One holder's part of a job's ledger. The `record_` methods count in memory, until the next save."""

    def __init__(
        self, db: Database, name: str, batch: int = 0, period: str = "", holder: str | None = None
    ) -> None:
        self.own = Tally()  # for reading only
        self.owner: str | None = None  # while this lease lives, our reservations may still come back
        self._db = db
        self._name = name
        self._batch = batch
        self._period = period
        self._holder = holder or uuid.uuid4().hex
        self._buckets: defaultdict[int, BucketTally] = defaultdict(BucketTally)
        self._spent: defaultdict[tuple[float, str], _Spent] = defaultdict(_Spent)
        self._job = tallies.c.ledger == name
        self._others = self._job & (tallies.c.holder != self._holder)

    @property
    def own_failures(self) -> int:
        return sum(bucket.failures for bucket in list(self._buckets.values()))

    def record_first_attempts(self, count: int) -> None:
        self.own.first_attempts += count

    def record_first_result(self, *, failed: bool) -> None:
        self.own.new_replies += 1
        self.own.new_failures += failed

    def record_last_reply(self, bucket: int) -> None:
        self._buckets[bucket].replies += 1

    def record_failure(self, bucket: int, count: int = 1) -> None:
        """A count of -1 takes back the failure of a row that is sent again."""
        self._buckets[bucket].failures += count

    def record_bill(
        self,
        bucket: int,
        model: str,
        at: float,
        usage: Usage | None,
        cost_usd: float | None,
        bound_usd: float,
        replied: bool,
    ) -> None:
        """One row was billed, or may have been. `bound_usd` is the most that it should cost, under a cap."""
        own, in_bucket, spent = self.own, self._buckets[bucket], self._spent[at // DAY_S, model]
        spent.billed += 1
        if usage is not None:
            spent.input_tokens += usage.input_tokens
            spent.output_tokens += usage.output_tokens
        if cost_usd is None:
            own.unpriced += replied
            own.lost += not replied
            own.charged_usd += bound_usd + own.overrun_usd
            in_bucket.unpriced += 1
            spent.unpriced += 1
            return
        own.spent_usd += cost_usd
        own.charged_usd += cost_usd
        in_bucket.spent_usd += cost_usd
        spent.cost_usd += cost_usd
        if bound_usd and cost_usd - bound_usd > own.overrun_usd:
            own.overrun_usd = cost_usd - bound_usd

    def take_retries(self, wanted: int, budget: RetryBudget) -> int:
        def take(connection: sa.Connection) -> int:
            others = self._sum(connection, self._others)
            first_attempts = others.first_attempts + self.own.first_attempts
            taken = min(wanted, budget.remaining(first_attempts, others.retries + self.own.retries))
            self._save_tally(connection, replace(self.own, retries=self.own.retries + taken))
            return taken

        taken = self._db.write(take, lock=self._name)
        self.own.retries += taken
        return taken

    def return_retries(self, count: int) -> None:
        self.own.retries -= count
        self._db.write(self.save)

    def reserve(self, *, cap: float, keep: float, least: float, most: float) -> Grant:
        """Set our grant to as much as fits from `least` to `most`, or to `keep` if `least` does not fit."""

        def reserve(connection: sa.Connection) -> Grant:
            room = cap - self._sum(connection, self._others).granted_usd
            usd = min(most, room) if room >= least else keep
            self._save_tally(connection, replace(self.own, granted_usd=usd))
            unsettled = sa.exists().where(
                self._others,
                tallies.c.granted_usd > tallies.c.charged_usd,
                tallies.c.owner.in_(live_owners(self._db)),
            )
            return Grant(usd, bool(connection.scalar(sa.select(unsettled))))

        grant = self._db.write(reserve, lock=self._name)
        self.own.granted_usd = grant.usd
        return grant

    def charge_to(self, reservation: Ledger, retries: int) -> None:
        """Move a provider batch's charges to the ledger that set money and retries aside for it."""
        reservation.own = Tally(retries=retries, charged_usd=self.own.charged_usd)
        self.own.charged_usd = 0.0

    def save(self, connection: sa.Connection) -> None:
        own = self.own
        # A call that cost more than was set aside takes the difference from the cap too.
        self._save_tally(connection, replace(own, granted_usd=max(own.granted_usd, own.charged_usd)))
        self.save_spending(connection)

    def save_spending(self, connection: sa.Connection) -> None:
        rows = [
            (
                self._batch,
                self._holder,
                f"{datetime.fromtimestamp(day * DAY_S, UTC):%F}",
                model,
                *astuple(spent),
            )
            for (day, model), spent in list(self._spent.items())
        ]
        self._db.insert_many(connection, _SPENDING, rows, _REPLACE_SPENDING)

    def settle(self, connection: sa.Connection | None = None) -> None:
        """Save everything, and give back to the cap whatever was reserved and not charged."""
        if connection is None:
            return self._db.write(self.settle)
        self.own.granted_usd = self.own.charged_usd
        self.save(connection)
        ours = self._job & (tallies.c.holder == self._holder)
        by_bucket = to_builtins(dict(self._buckets), str_keys=True)
        connection.execute(tallies.update().where(ours).values(by_bucket=by_bucket))
        return None

    def flush(self) -> None:
        self._db.write(self.save)

    def job_total(self) -> Tally:
        """Over every time partition, since they share one pool and one cap."""
        return self._db.read(lambda connection: self._sum(connection, self._job))

    def total(self) -> Tally:
        """Of this time partition."""
        here = self._job & (tallies.c.period == self._period)
        return self._db.read(lambda connection: self._sum(connection, here))

    def by_bucket(self) -> defaultdict[int, BucketTally]:
        """Of this time partition, over the holders that have settled."""
        totals: defaultdict[int, BucketTally] = defaultdict(BucketTally)
        query = sa.select(tallies.c.by_bucket).where(self._job, tallies.c.period == self._period)
        for (saved,) in self._db.rows(query):
            for bucket, more in convert(saved or {}, dict[int, BucketTally], str_keys=True).items():
                sums = (a + b for a, b in zip(astuple(totals[bucket]), astuple(more), strict=True))
                totals[bucket] = BucketTally(*sums)
        return totals

    def _save_tally(self, connection: sa.Connection, tally: Tally) -> None:
        row = (self._name, self._holder, self._period, self.owner, *astuple(tally))
        self._db.insert_many(connection, _TALLY, [row], _REPLACE_TALLY)

    def _sum(self, connection: sa.Connection, which: sa.ColumnElement[bool]) -> Tally:
        row = connection.execute(_TOTALS.where(which)).one()
        # PostgreSQL sums integers as decimals.
        return Tally(*(type(zero)(value) for zero, value in zip(Tally.__struct_defaults__, row, strict=True)))
