"""The way of a job: plan, send, judge, publish.

The four may run in one process or on different machines, since they share nothing but the store.
"""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import pyarrow as pa

from perf_dagster.engine.checks.check import LoadTable
from perf_dagster.engine.checks.suite import CheckSuite, with_checks
from perf_dagster.engine.definition import BatchDefinition, ProviderSettings
from perf_dagster.engine.endpoint_spelling import bind
from perf_dagster.engine.errors import SupersededError, UnusablePlanError
from perf_dagster.engine.escalating.sending import escalate_buckets
from perf_dagster.engine.fewer_calls import reader_of, with_savings
from perf_dagster.engine.judging.census import Census
from perf_dagster.engine.judging.judgement import Judgement, decide, read_outcomes, verdict_of
from perf_dagster.engine.judging.record import keep_answers, keep_failures
from perf_dagster.engine.judging.tables import Partition, SourceColumns, Tables
from perf_dagster.engine.options import PlanOptions
from perf_dagster.engine.planning.changes import DESCRIPTION
from perf_dagster.engine.planning.columns import check_columns, remember_columns
from perf_dagster.engine.planning.corrections import PlannedCorrections
from perf_dagster.engine.planning.increment import open_increment
from perf_dagster.engine.planning.planner import Planner, PlanReport
from perf_dagster.engine.planning.rebuy import check_rebuy
from perf_dagster.engine.published import LAST_PERIOD, PUBLISHED_AT, ROW_COUNT, PublishedRows
from perf_dagster.engine.rounds import Rounds
from perf_dagster.engine.sending.step import Progress
from perf_dagster.engine.sink import Sink
from perf_dagster.engine.upserts import UpsertRecord
from perf_dagster.policy import plan_shards, summarize_run
from perf_dagster.results.tables import Schemas, table_schemas
from perf_dagster.store import Store
from perf_dagster.store.plans import ASIDE, TEMPORARY, Plan
from perf_dagster.store.submissions import Instruction

# In the partition's state: the digest of the plan that may shrink the table.
ACCEPTED_SHRINK = "accept_shrink"


class Job:
    """One batch's work under one `id`. All that shares an id shares one retry pool and one cost cap."""

    def __init__(
        self,
        definition: BatchDefinition,
        provider: ProviderSettings,
        store: Store,
        id: str,
        *,
        deployment: str = TEMPORARY,
        partition: Partition = Partition(),  # noqa: B008
    ) -> None:
        self.id = id
        self.definition = definition
        self.partition = partition
        self.store = store
        self.stored = store.batch(definition.stored_name)
        self.plans = self.stored.plans(partition.key, deployment)
        self.bound = bind(definition, provider, self.stored, self.plans)
        self.ledger = self.stored.ledger(id, partition.key)
        self.reader = reader_of(self.bound, self.stored)
        self.checks = CheckSuite(self)
        self.finished_buckets: set[int] = set()  # by `send`, even one that raised

    def plan(
        self,
        source: object,
        options: PlanOptions | None = None,
        sink: Sink[object] | None = None,
        load: LoadTable = lambda table: table,
    ) -> PlanReport:
        """Read the source, and record what is still to be sent. It costs nothing."""
        options = options or PlanOptions()
        if options.cancel_provider_batches:
            self.stored.submissions.instruct(Instruction.CANCEL)
        if options.forget_provider_batches:
            self.stored.submissions.instruct(Instruction.FORGET)

        def checked_schemas(carried: pa.Schema) -> Schemas:
            schemas = self._schemas(carried)
            if sink is not None:
                sink.check(schemas)
                check_columns(self.plans.batch_state, schemas, sink.fixed_columns, options.accept_new_columns)
            return schemas

        given = self.definition.corrections
        corrections = (
            None if given is None else PlannedCorrections(load(given), self.definition, self.partition.key)
        )
        with open_increment(self, source, options, sink, corrections) as (rows, upsert):
            planner = Planner(self.bound, self.stored, self.plans, self.reader, options)
            report = planner.plan(rows, upsert, self.id, checked_schemas, corrections)
        if options.accept_shrink:
            self.plans.state.set(ACCEPTED_SHRINK, report.plan.digest)
        return replace(report, of_checks=self.checks.plan(report, options, load))

    def send(
        self,
        buckets: Collection[int] | None = None,
        on_progress: Callable[[Progress], None] = lambda _: None,
        *,
        worker: int | None = None,
    ) -> None:
        """Get an outcome for each row of these buckets, or of one worker's share of them.

        If it is interrupted, or `on_progress` raises, the calls in flight are stored before it raises too.
        """
        definition, plan = self.definition, self.own_plan()
        buckets = range(definition.buckets) if buckets is None else buckets
        self.bound.check_can_send()
        if definition.on_change != "rebuy":
            check_rebuy(self.plans, plan, {*buckets, *self.ledger.by_bucket()}, definition)
        if not self.checks.ask_first(plan, on_progress):
            return  # the gate holds, and shows why
        worker_of = plan_shards(definition.workers, definition.buckets).worker_of_bucket
        ours = [bucket for bucket in buckets if worker in (None, worker_of[bucket])]
        rounds = Rounds(self, self.plans.contents(plan), on_progress)
        with self.plans.sending(self.id, plan):
            if definition.distill is None:
                self._buy(rounds, ours, buckets)
            elif not worker:  # each round depends on all before it, so the first worker runs them all
                from perf_dagster.engine.distilling.sending import Distiller  # slow to import

                Distiller(rounds, definition.distill, plan).run(buckets)
                self.finished_buckets = set(buckets)

    @contextmanager
    def judge(self, sink: Sink[object] | None = None) -> Iterator[Judgement]:
        """Read every row's outcome, and decide. The verdict is recorded if the block ends well."""
        definition, plan = self.definition, self.own_plan()
        contents = self.plans.contents(plan)
        published = PublishedRows(self.plans, self.plans.published(), sink)
        contents.copy_to_duplicates()
        source = SourceColumns(contents, plan.summary.key_columns)
        constants = self.partition.constants(definition.partition_column)
        with closing(Tables(source, self.reader.answer_schema, constants)) as tables:
            census = Census(definition.output)
            summary = summarize_run(read_outcomes(contents, self.reader, published, tables, census))
            may_shrink = self.plans.state.get(ACCEPTED_SHRINK) == plan.digest
            decision = decide(plan, summary, census, definition.commit, published, may_shrink=may_shrink)
            pending = plan.rows - summary.total
            checks = self.checks.judge(plan, tables, published, pending=pending)
            decision = with_checks(decision, checks, pending=pending)
            verdict = verdict_of(decision, plan, summary, census, self.id, self.ledger.total().cost_usd)
            verdict = with_savings(verdict, census.notes, self.bound, self.stored, contents, plan)
            judgement = Judgement(plan, verdict, census, tables, checks)
            yield judgement
            keep_failures(contents, judgement)
        self.stored.answers.forget_overcome_failures()
        self.plans.end_job(self.id, plan, verdict)

    def publish[Event](self, sink: Sink[Event]) -> Generator[Event, None, Judgement]:
        """Judge, and have the sink write the failures and, unless the verdict is a hold, the result."""
        with self.plans.gate() as fence, self.judge(sink) as judgement:
            plan, state = judgement.plan, self.plans.batch_state
            schemas = self._schemas(judgement.tables.source.carried(0).schema)
            check_columns(state, schemas, sink.fixed_columns)
            upserts = UpsertRecord(self.plans, judgement, fence)
            upserts.before_writing()
            yield from sink.write(judgement, fence)
            fence()
            remember_columns(state, "failures", schemas.failures, sink.fixed_columns)
            keep_answers(self.plans.contents(plan), judgement)
            if not judgement.verdict.held:
                remember_columns(state, "result", schemas.result, sink.fixed_columns)
                state.set(DESCRIPTION, plan.summary.description)
                remember = {ROW_COUNT: judgement.verdict.ok, PUBLISHED_AT: self.store.db.clock()}
                self.plans.publish(plan, remember | upserts.after_writing())
                state.set(LAST_PERIOD, self.partition.key)
        return judgement

    def aside(
        self,
        purpose: str,
        definition: BatchDefinition | None = None,
        provider: ProviderSettings | None = None,
    ) -> Job:
        """The same job, with plans of its own for another table, which is never published."""
        return Job(
            definition or self.definition,
            provider or self.bound.provider,
            self.store,
            self.id,
            deployment=f"{self.plans.deployment}{ASIDE}{purpose}",
            partition=self.partition,
        )

    def own_plan(self) -> Plan:
        """The plan that this job made or, if it made none, its deployment's newest."""
        plan = self.plans.for_job(self.id)
        if plan is None and not self.plans.all():
            raise UnusablePlanError(
                f"The store at {self.store.db.name} has no plan that this Dagster deployment made for "
                f"{self.stored.name}. Materialize the plan first. If it was made on another machine, use a "
                "PostgreSQL store_url: a SQLite file serves one machine only."
            )
        if plan is None or self.plans.is_older_than_published(plan):
            raise SupersededError
        if plan.definition != self.bound.definition_hash:
            raise UnusablePlanError(
                "The plan was made for another definition (prompt, model, endpoint, parameters, output or "
                "columns). Materialize the plan again."
            )
        return plan

    def _buy(self, rounds: Rounds, ours: Collection[int], buckets: Collection[int]) -> None:
        """Every row of our buckets from the model, then any that `escalate` picks from the second."""
        step = rounds.run(self.bound, rounds.contents, ours)
        if step.error is None:
            # With dedupe, a row may get its first answer from another worker, after its own has ended.
            escalate_buckets(rounds, buckets if self.definition.dedupe else ours)
        if step.error is None or self.bound.second is None:
            self.finished_buckets = step.finished_buckets()
        if step.error is not None:
            raise step.error

    def _schemas(self, carried: pa.Schema) -> Schemas:
        constants = self.partition.constants(self.definition.partition_column)
        last = [pa.field(name, value.type) for name, value in constants.items()]
        return table_schemas(carried, self.definition.rows.key_columns, self.reader.answer_schema, last)
