"""Which plans a batch has, which one each job uses, and which one is published."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from msgspec import Struct, convert, to_builtins

from perf_dagster.store.database import Database
from perf_dagster.store.plan_contents import PlanContents
from perf_dagster.store.schema import jobs, plans

# A job that has not reached the gate may only be queued, so it keeps its plan this long after its last step.
IDLE_JOB_S = 24 * 3600


class PlanSummary(Struct, frozen=True):
    """What it takes to read a plan without the code that made it."""

    key_columns: list[str]
    result_columns: list[str]
    rows_by_bucket: list[int]
    output_schema: dict[str, Any] | None
    embeds: bool


class Plan(Struct, frozen=True):
    id: str
    sequence: int
    digest: str  # of the definition and the rows: plans with one digest are one plan to the user
    definition: str
    summary: PlanSummary
    planned_at: float
    published: bool


class Plans:
    """The plans of one time partition of a batch. The period of an unpartitioned batch is ""."""

    def __init__(self, db: Database, batch: int, period: str) -> None:
        self._db = db
        self._batch = batch
        self._period = period
        self._lock = f"plans:{batch}:{period}"
        self._plans = (plans.c.batch == batch) & (plans.c.period == period)
        self._jobs = (jobs.c.batch == batch) & (jobs.c.period == period)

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
        row = {"id": id, "batch": self._batch, "period": self._period, "planned_at": self._db.now}
        self._db.execute(
            self._db.dialect.insert(plans).values(**row, published=False).on_conflict_do_nothing()
        )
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

    def for_job(self, job: str) -> Plan | None:
        """The job's own plan, else the newest, which is its own from then on.

        None if there is no plan, or if a later publish has deleted the job's own.
        """
        own = self._db.rows(sa.select(jobs.c.plan, jobs.c.digest).where(self._jobs, jobs.c.job == job))
        known = self.all()
        if own:
            known = sorted((p for p in known if p.digest == own[0].digest), key=lambda p: p.id != own[0].plan)
        if not known:
            return None
        self.keep_using(job, known[0])
        return known[0]

    def keep_using(self, job: str, plan: Plan) -> None:
        self._db.execute(self._use(job, plan.id, plan.digest))

    def end_job(self, job: str, verdict: str) -> None:
        ours = self._jobs & (jobs.c.job == job)
        self._db.execute(jobs.update().where(ours).values(verdict=verdict, active_at=self._db.now))

    def last_verdict(self) -> str | None:
        query = sa.select(jobs.c.verdict).where(self._jobs, jobs.c.verdict.is_not(None))
        verdict: str | None = self._db.value(query.order_by(jobs.c.active_at.desc()).limit(1))
        return verdict

    def publish(self, plan: Plan) -> None:
        """Mark the plan as published, and delete the older ones that no job is using."""
        long_ago = self._db.now - IDLE_JOB_S
        in_use = sa.select(jobs.c.plan).where(
            self._jobs, jobs.c.verdict.is_(None), jobs.c.active_at > long_ago
        )
        abandoned = plans.c.sequence.is_(None) & (plans.c.planned_at < long_ago)
        unused = (plans.c.sequence < plan.sequence) & plans.c.id.not_in(in_use)

        def publish(connection: sa.Connection) -> None:
            connection.execute(plans.update().where(self._plans).values(published=plans.c.id == plan.id))
            connection.execute(plans.delete().where(self._plans, unused | abandoned))

        self._db.write(publish, lock=self._lock)

    def _use(self, job: str, plan: str, digest: str) -> sa.Executable:
        use: dict[str, Any] = {"plan": plan, "digest": digest, "active_at": self._db.now, "verdict": None}
        return (
            self._db.dialect.insert(jobs)
            .values(batch=self._batch, period=self._period, job=job, started_at=self._db.now, **use)
            .on_conflict_do_update(index_elements=jobs.primary_key.columns, set_=use)
        )
