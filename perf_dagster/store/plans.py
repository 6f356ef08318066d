"""Which plans a deployment has made for a batch, which one each job uses, and which one is published."""

import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from msgspec import Struct, convert, to_builtins

from perf_dagster.policy.verdict import Verdict
from perf_dagster.records import BatchError
from perf_dagster.store.database import Database, pieces
from perf_dagster.store.leases import Lease, live_claims
from perf_dagster.store.plan_contents import PlanContents
from perf_dagster.store.schema import answers, jobs, plans, state
from perf_dagster.store.state import State
from perf_dagster.store.upserted import Upserted

# A job that has not reached the gate may only be queued, so it keeps its plan this long after its last step.
IDLE_JOB_S = 24 * 3600
GATE_POLL_S = 0.2

# All Dagster instances that do not last are this one deployment. Plans of format 1 start out in it too.
TEMPORARY = ""
# Marks plans that are never published, such as those of `LLMBatch.run`: "<deployment>+<purpose>".
ASIDE = "+"
RUN = "run"  # the purpose of those

PLANNING = b"planning:"  # starts the scope that the maker of a draft claims
_SENDING = b"sending:"


class Rebuy(Struct, frozen=True):
    """The rows of a plan that were paid for before, under another request, key or batch name."""

    rows_by_bucket: list[int]
    usd_per_row: float | None
    changed: int  # rows whose keys have answers to other requests
    moved: int  # rows that were answered under other keys or names; an estimate, in a large plan
    other_batch: str | None  # the name under which most of those were


class Cursor(Struct, frozen=True):
    """How far a query has been read. The value holds only for this query and context."""

    context: str
    query: str
    value: str | None


class Upsert(Struct, frozen=True):
    """How a plan is published with write="upsert"."""

    full_refresh: bool  # then the table loses the rows that the plan does not have
    cursor: Cursor | None = None  # once it is published
    from_cursor: bool = False  # the plan has only the rows from the last cursor on


class PlanSummary(Struct, frozen=True):
    """What it takes to read a plan without the code that made it."""

    key_columns: list[str]
    result_columns: list[str]
    rows_by_bucket: list[int]
    output_schema: dict[str, Any] | None
    embeds: bool
    description: dict[str, str] = {}  # of the definition, to show what a later one changes
    unusable_buckets: list[int] = []  # those with rows that have no prompt
    rebuy: Rebuy | None = None  # set if it is over half of the rows, and has not been accepted
    upsert: Upsert | None = None

    @property
    def adds_rows(self) -> bool:
        """Whether publishing the plan leaves the table's other rows in place."""
        return self.upsert is not None and not self.upsert.full_refresh

    answer_column: str | None = None


class Plan(Struct, frozen=True):
    id: str
    sequence: int
    digest: str  # of the definition and the rows: plans with one digest are one plan to the user
    definition: str
    summary: PlanSummary
    planned_at: float
    published: bool

    @property
    def rows(self) -> int:
        return sum(self.summary.rows_by_bucket)


class PastVerdict(Struct, frozen=True):
    plan: str
    at: float
    verdict: Verdict


class GateOvertakenError(BatchError):
    def __init__(self) -> None:
        super().__init__(
            "This run stalled for so long that another run's gate could take over, so it writes nothing "
            "more. Materialize the table again: stored answers are not bought again."
        )


class Plans:
    """One deployment's plans for one partition of a batch. The period of an unpartitioned batch is ""."""

    def __init__(self, db: Database, batch: int, period: str, deployment: str = TEMPORARY) -> None:
        self.period = period
        self.deployment = deployment
        self.state = State(db, batch, deployment, period)
        self.batch_state = State(db, batch, deployment, "")
        self.upserted = Upserted(db, batch, deployment, period)
        self._db = db
        self._batch = batch
        self._owner = {"batch": batch, "period": period, "deployment": deployment}
        self._lock = f"plans:{batch}:{period}"
        self._plans = sa.and_(*(plans.c[name] == value for name, value in self._owner.items()))
        self._jobs = sa.and_(*(jobs.c[name] == value for name, value in self._owner.items()))

    def contents(self, plan: Plan) -> PlanContents:
        return PlanContents(self._db, self._batch, plan.id)

    def all(self) -> list[Plan]:
        """Newest first."""
        query = sa.select(*plans.c[Plan.__struct_fields__]).where(self._plans, plans.c.sequence.is_not(None))
        return [
            convert(row, Plan, from_attributes=True)
            for row in self._db.rows(query.order_by(plans.c.sequence.desc()))
        ]

    def published(self) -> Plan | None:
        return next((plan for plan in self.all() if plan.published), None)

    def baseline(self) -> Plan | None:
        """What a new plan is compared with: the published one or, until there is one, the last judged."""
        known, last = self.all(), self.last_verdict()
        judged = (plan for plan in known if last and plan.id == last.plan)
        return next((plan for plan in known if plan.published), None) or next(judged, None)

    def last_verdict(self, *, on_plan: str | None = None) -> PastVerdict | None:
        query = sa.select(jobs.c.plan, jobs.c.active_at.label("at"), jobs.c.verdict)
        query = query.where(self._jobs, jobs.c.verdict.is_not(None))
        if on_plan is not None:
            query = query.where(jobs.c.plan == on_plan)
        rows = self._db.rows(query.order_by(jobs.c.active_at.desc()).limit(1))
        return convert(rows[0], PastVerdict, from_attributes=True) if rows else None

    def jobs_without_verdict(self, *, since: float) -> list[str]:
        query = sa.select(jobs.c.job).where(self._jobs, jobs.c.verdict.is_(None), jobs.c.active_at > since)
        return [job for (job,) in self._db.rows(query)]

    def is_older_than_published(self, plan: Plan) -> bool:
        known = self.all()
        published = next((other for other in known if other.published), None)
        if published is None or published.digest == plan.digest:
            return False
        # A plan is as old as the latest materialization of its digest.
        newest = next(other for other in known if other.digest in (plan.digest, published.digest))
        return newest.digest != plan.digest

    @contextmanager
    def draft(self) -> Iterator[PlanContents]:
        """Contents that nobody reads before `record`, and that are deleted without it."""
        id = uuid.uuid4().hex
        row = {"id": id, **self._owner, "planned_at": self._db.now, "published": False}
        with Lease(self._db) as lease:
            lease.claim(self._batch, [PLANNING + id.encode()])  # keeps `prune` and `forget` away
            self._db.execute(self._db.dialect.insert(plans).values(row).on_conflict_do_nothing())
            try:
                yield PlanContents(self._db, self._batch, id)
            finally:
                self._db.execute(plans.delete().where(plans.c.id == id, plans.c.sequence.is_(None)))

    def record(
        self,
        draft: PlanContents,
        job: str,
        *,
        digest: str,
        replacements: str,
        definition: str,
        summary: PlanSummary,
    ) -> Plan:
        """Make the draft, or an equal plan that exists, the newest plan and the job's own."""

        def record(connection: sa.Connection) -> str:
            equal = self._plans & (plans.c.digest == digest) & (plans.c.replacements == replacements)
            id: str = connection.scalar(sa.select(plans.c.id).where(equal)) or draft.id
            last = connection.scalar(sa.select(sa.func.max(plans.c.sequence)).where(self._plans)) or 0
            connection.execute(
                plans.update()
                .where(plans.c.id == id)
                .values(sequence=last + 1, planned_at=self._db.now, summary=to_builtins(summary))
                .values(digest=digest, replacements=replacements, definition=definition)
            )
            connection.execute(self._use(job, id, digest))
            return id

        id = self._db.write(record, lock=self._lock)
        return next(plan for plan in self.all() if plan.id == id)

    def adopt(self, digests: Collection[str]) -> None:
        """Take over the plans of format 1, which name no deployment, that this one is known to have made."""
        unowned = self._owner | {"deployment": TEMPORARY}
        remembered = sa.select(state.c.name, state.c.value).filter_by(**unowned | {"period": ""})

        def adopt(connection: sa.Connection) -> None:
            for table in (jobs, plans):
                ours = table.update().filter_by(**unowned).where(table.c.digest.in_(digests))
                moved = connection.execute(ours.values(deployment=self.deployment)).rowcount
            if moved:
                own = sa.select(state.c.name).filter_by(**self._owner | {"period": ""})
                missing = connection.execute(remembered.where(state.c.name.not_in(own)))
                self.batch_state.save(connection, {row.name: row.value for row in missing})

        self._db.write(adopt, lock=self._lock)

    def for_job(self, job: str) -> Plan | None:
        """The job's own plan, else the newest, which is its own from then on.

        None if there is no plan, or if a later verdict has deleted the job's own.
        """
        own = self._db.rows(sa.select(jobs.c.plan, jobs.c.digest).where(self._jobs, jobs.c.job == job))
        known = self.all()
        if own:
            known = sorted((p for p in known if p.digest == own[0].digest), key=lambda p: p.id != own[0].plan)
        if not known:
            return None
        self._db.execute(self._use(job, known[0].id, known[0].digest))
        return known[0]

    @contextmanager
    def sending(self, job: str, plan: Plan) -> Iterator[None]:
        """Keeps the plan from being deleted, however long it takes, and tells other runs of it."""
        with Lease(self._db) as lease:
            lease.claim(self._batch, [_SENDING + f"{plan.id}:{lease.owner}".encode()])
            yield
            self._db.execute(self._use(job, plan.id, plan.digest))

    def being_sent(self) -> list[PlanContents]:
        """The batch's plans that some step is sending now, in any deployment or partition."""
        scopes = (scope for (scope,) in self._db.rows(live_claims(self._db, self._batch)))
        ids = {scope.split(b":")[1].decode() for scope in scopes if scope.startswith(_SENDING)}
        return [PlanContents(self._db, self._batch, id) for id in sorted(ids)]

    @contextmanager
    def gate(self) -> Iterator[Callable[[], None]]:
        """One gate at a time. Gives a fence, which raises if another gate may have run since."""
        with Lease(self._db) as lease:

            def fence() -> None:
                if not self._db.write(lease.renew_if_ours):
                    raise GateOvertakenError

            while not lease.claim(self._batch, [f"gate:{self.deployment}:{self.period}".encode()]):
                fence()
                time.sleep(GATE_POLL_S)
            yield fence

    def end_job(self, job: str, plan: Plan, verdict: Verdict) -> None:
        ours = jobs.update().where(self._jobs, jobs.c.job == job)
        self._db.execute(ours.values(verdict=to_builtins(verdict), active_at=self._db.now))
        self.delete_unused(plan)

    def delete_unused(self, plan: Plan) -> None:
        """Delete the plans older than this one that are neither published nor in use."""
        long_ago = self._db.now - IDLE_JOB_S
        queued = sa.select(jobs.c.plan).where(
            self._jobs, jobs.c.verdict.is_(None), jobs.c.active_at > long_ago
        )
        unused = sa.and_(
            plans.c.sequence < plan.sequence,
            ~plans.c.published,
            plans.c.id.not_in(queued),
            plans.c.id.not_in([contents.id for contents in self.being_sent()]),
        )
        abandoned = plans.c.sequence.is_(None) & (plans.c.planned_at < long_ago)
        delete = plans.delete().where(self._plans, unused | abandoned)
        self._db.write(lambda connection: connection.execute(delete), lock=self._lock)

    def publish(self, plan: Plan, remember: Mapping[str, Any]) -> None:
        """Mark the plan as the published one and, in the same transaction, save these values in `state`."""
        replaced = self.published()
        if replaced and replaced.id != plan.id and not (replaced.summary.upsert or plan.summary.upsert):
            for ids in self.contents(replaced).ids_missing_from(self.contents(plan)):
                self.mark_last_published(ids)

        def publish(connection: sa.Connection) -> None:
            connection.execute(plans.update().where(self._plans).values(published=plans.c.id == plan.id))
            self.state.save(connection, remember)

        self._db.write(publish, lock=self._lock)

    def mark_last_published(self, ids: list[bytes]) -> None:
        mark = answers.update().where(answers.c.batch == self._batch).values(published_at=self._db.now)
        if ids:
            self._db.execute(*(mark.where(answers.c.id.in_(piece)) for piece in pieces(ids)))

    def _use(self, job: str, plan: str, digest: str) -> sa.Executable:
        use: dict[str, Any] = {"plan": plan, "digest": digest, "active_at": self._db.now, "verdict": None}
        return (
            self._db.dialect.insert(jobs)
            .values(**self._owner, job=job, started_at=self._db.now, **use)
            .on_conflict_do_update(index_elements=jobs.primary_key.columns, set_=use)
        )
