"""Judges a whole plan, and hands out its two tables."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.batch import Batch
from perf_dagster.engine.bucket_names import name_buckets
from perf_dagster.engine.spill import Spill
from perf_dagster.policy import CommitDecision, CommitMode, ItemRun, RunSummary, decide_commit, summarize_run
from perf_dagster.records import BatchError
from perf_dagster.results.outcomes import Outcomes
from perf_dagster.results.overview import Overview
from perf_dagster.results.tables import POSITION, beside
from perf_dagster.store.answers import SHARDS
from perf_dagster.store.database import ROWS_PER_STATEMENT
from perf_dagster.store.leases import Lease
from perf_dagster.store.plan_contents import PartKind
from perf_dagster.store.plans import Plan


class UnusablePlanError(BatchError):
    """The plan at hand may be neither sent nor published."""


class SupersededError(UnusablePlanError):
    def __init__(self) -> None:
        super().__init__(
            "This job's plan is older than the one that is published. Materialize the plan again to "
            "start from the current source."
        )


def plan_of_job(batch: Batch, job: str) -> Plan:
    plan = batch.plans.for_job(job)
    if plan is None and not batch.plans.all():
        raise UnusablePlanError(
            f"The store at {batch.store.db.name} has no plan for {batch.definition.batch_id}. Materialize "
            "the plan first. If it was made on another machine, use a PostgreSQL store_url: a SQLite "
            "file serves one machine only."
        )
    if plan is None or batch.plans.is_older_than_published(plan):
        raise SupersededError
    if plan.definition != batch.definition_hash:
        raise UnusablePlanError(
            "The plan was made for another definition (prompt, model, endpoint, parameters, output or "
            "columns). Materialize the plan again."
        )
    return plan


@dataclass(frozen=True)
class Verdict:
    decision: CommitDecision
    summary: RunSummary
    total: int
    new: int
    new_failed: int
    job_cost_usd: float | None
    total_cost_usd: float | None


class Judgement:
    def __init__(self, batch: Batch, plan: Plan, job: str, answers: Spill, failures: Spill) -> None:
        self.plan = plan
        self.overview = Overview(batch.definition.output)
        self._batch = batch
        self._job = job
        self._contents = batch.plans.contents(plan)
        self._answers = answers
        self._failures = failures
        self._chunks = self._contents.parts(PartKind.CARRIED)
        self._starts = [0, *accumulate(chunk.row_count for chunk in self._chunks)]
        self._pending_buckets: set[int] = set()
        self._unanswered_shards: set[int] = set()
        self._new = self._new_failed = self._unpriced = 0
        self._blank: Outcomes

        self._contents.copy_to_duplicates()
        summary = summarize_run(self._runs())
        spend = batch.stored.ledger(job).total()
        self.verdict = Verdict(
            decision=self._decide(summary),
            summary=summary,
            total=self._starts[-1],
            new=self._new,
            new_failed=self._new_failed,
            job_cost_usd=None if spend.unpriced else spend.spent_usd,
            total_cost_usd=None if self._unpriced else summary.cost_micros / 1e6,
        )

    def results(self) -> Iterator[pa.Table]:
        """The good rows, in source order, a chunk at a time."""
        return self._in_source_order(self._answers, self._blank.answers, None)

    def failures(self) -> Iterator[pa.Table]:
        return self._in_source_order(self._failures, self._blank.failures, self.plan.summary.key_columns)

    def record(self) -> None:
        """Call once the tables are written: only then is a plan that passed the published one."""
        batch, mode = self._batch, self.verdict.decision.mode
        self._contents.drop(PartKind.FAILURES)
        for chunk in self.failures():
            self._contents.add(PartKind.FAILURES, [(range(SHARDS), chunk)])
        self._contents.drop(PartKind.REQUESTS, except_shards=self._unanswered_shards)
        if not self._unanswered_shards:
            self._contents.drop_files()
        batch.stored.answers.forget_overcome_failures()
        batch.plans.end_job(self._job, f"{mode}: {self.verdict.decision.reason}")
        if mode is not CommitMode.HOLD:
            batch.stored.set_result_columns(self.plan.summary.result_columns)
            batch.plans.publish(self.plan)

    def _runs(self) -> Iterator[ItemRun]:
        published = self._batch.plans.published()
        for part, rows in self._contents.scan(PartKind.ROWS):
            new = self._new_rows(rows, range(part.first_shard, part.last_shard + 1), published)
            self._new += len(new)
            for start in range(0, len(rows), ROWS_PER_STATEMENT):
                piece = rows.slice(start, ROWS_PER_STATEMENT)
                outcomes = self._batch.reader.read(piece)
                self._take_in(piece, outcomes, new)
                yield from outcomes.runs
        self._blank = self._batch.reader.read(rows.slice(0, 0))

    def _new_rows(self, rows: pa.Table, shards: range, published: Plan | None) -> pa.ChunkedArray:
        """The positions of the rows whose requests the published plan does not have."""
        earlier = self._batch.plans.contents(published).scan(PartKind.ROWS, shards) if published else ()
        known = pa.chunked_array([ids for _, table in earlier for ids in table["id"].chunks], rows["id"].type)
        return rows["position"].filter(pc.invert(pc.is_in(rows["id"], known)))

    def _take_in(self, rows: pa.Table, outcomes: Outcomes, new: pa.ChunkedArray) -> None:
        for spill, table in ((self._answers, outcomes.answers), (self._failures, outcomes.failures)):
            spill.add(table, np.searchsorted(self._starts, table[POSITION.name].to_numpy(), "right") - 1)
        self._unpriced += outcomes.unpriced
        self.overview.add_answers(outcomes.answers)
        if len(outcomes.failures):
            failed = outcomes.failures[POSITION.name]
            self._new_failed += pc.sum(pc.is_in(failed, new)).as_py()
            keys = rows["key"].take(pc.index_in(failed, rows["position"]))
            self.overview.add_failures(keys.to_pylist(), outcomes.failures)
        if outcomes.unanswered:
            self._unanswered_shards.update(id[0] for id in rows["id"].take(outcomes.unanswered).to_pylist())
        if outcomes.pending:
            self._pending_buckets.update(rows["bucket"].take(outcomes.pending).to_pylist())

    def _decide(self, summary: RunSummary) -> CommitDecision:
        if pending := self._starts[-1] - summary.total:
            buckets = name_buckets(sorted(self._pending_buckets), self._batch.definition.buckets)
            return CommitDecision(
                CommitMode.HOLD,
                f"{pending:,} of {self._starts[-1]:,} rows have no outcome yet. Run the buckets {buckets}.",
            )
        decision = decide_commit(summary, self._batch.definition.commit)
        if decision.mode is not CommitMode.HOLD:
            return decision
        advice = [f"{group.rows:,} {group.cause}: {group.remedy}" for group in self.overview.failures]
        return CommitDecision(decision.mode, " ".join([decision.reason, *advice]))

    def _in_source_order(
        self, spill: Spill, blank: pa.Table, columns: list[str] | None
    ) -> Iterator[pa.Table]:
        for number, chunk in enumerate(self._chunks):
            ours = spill.group(number)
            if ours or number == 0:  # even an empty table has columns
                [carried] = self._contents.read([chunk])
                carried = carried if columns is None else carried.select(columns)
                yield beside(carried, self._starts[number], pa.concat_tables(ours or [blank]))


@contextmanager
def judge(batch: Batch, job: str) -> Iterator[Judgement]:
    """One gate at a time, so that an older plan cannot be written over a newer one."""
    with Lease(batch.store.db) as lease, Spill() as answers, Spill() as failures:
        while not lease.claim(batch.stored.id, [b"gate:" + batch.period.encode()]):
            if lease.lost:
                raise BatchError("The gate lost its lease while it waited for another run's. Run it again.")
            time.sleep(0.2)
        yield Judgement(batch, plan_of_job(batch, job), job, answers, failures)
