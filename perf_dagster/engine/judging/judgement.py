"""The pipeline from a plan's stored replies to its verdict. It writes nothing to the store."""

from collections.abc import Iterator
from dataclasses import dataclass

from perf_dagster.engine.bucket_names import name_buckets
from perf_dagster.engine.checks.check import CheckResult
from perf_dagster.engine.judging.census import Census
from perf_dagster.engine.judging.tables import Tables
from perf_dagster.engine.published import PublishedRows
from perf_dagster.policy import CommitDecision, CommitMode, CommitPolicy, ItemRun, RunSummary, decide_commit
from perf_dagster.policy.commit import decide_new_failures, decide_shrink, decide_upsert
from perf_dagster.policy.verdict import Verdict
from perf_dagster.results.amounts import counted, rounded
from perf_dagster.results.outcomes import OutcomeReader
from perf_dagster.store.plan_contents import PartKind, PlanContents
from perf_dagster.store.plans import Plan


@dataclass(frozen=True)
class Judgement:
    plan: Plan
    verdict: Verdict
    census: Census
    tables: Tables  # readable until the job's `judge` block ends
    checks: dict[str, CheckResult]


def read_outcomes(
    contents: PlanContents, reader: OutcomeReader, published: PublishedRows, tables: Tables, census: Census
) -> Iterator[ItemRun]:
    """How each row has ended. On the way, its answer or failure goes into `tables` and `census`."""
    for part, rows in contents.scan(PartKind.ROWS):
        new = census.compare(rows, published.rows_like(rows, part.stripes))
        for piece in reader.pieces(rows):
            outcomes = reader.read(piece)
            tables.add(outcomes)
            census.add(piece, outcomes, new)
            yield from outcomes.runs


def decide(
    plan: Plan,
    summary: RunSummary,
    census: Census,
    policy: CommitPolicy,
    published: PublishedRows,
    *,
    may_shrink: bool,
) -> CommitDecision:
    """`decide_commit`, which the holds here can only make stricter."""
    if pending := plan.rows - summary.total:
        buckets = name_buckets(sorted(census.pending_buckets), len(plan.summary.rows_by_bucket))
        return _hold(f"{pending:,} of {plan.rows:,} rows have no outcome yet. Run the buckets {buckets}.")
    adds_rows = plan.summary.adds_rows and published.plan is not None
    decision = (
        decide_upsert(summary, policy, census.still_failing) if adds_rows else decide_commit(summary, policy)
    )
    decision = decide_new_failures(decision, policy, new=census.new, failed=census.new_failed)
    if decision.mode is CommitMode.HOLD:
        groups = census.overview.failures
        advice = [f"{counted(group.rows, 'row')}: {group.cause}. {group.remedy}" for group in groups]
        return _hold("\n".join([decision.reason, *advice]))
    if len(census.vector_lengths) > 1:
        lengths = [
            f"{size:,} numbers in {counted(rows, 'row')}" for size, rows in census.vector_lengths.items()
        ]
        return _hold(
            f"The embeddings differ in length: {' and '.join(lengths)}. The server behind the model's name "
            "has changed. Give the provider a new endpoint_id, to embed every row with the present one."
        )
    if adds_rows or may_shrink:
        return decision
    # An upserted table's source is often just its new rows, so new rows are no sign of a quiet day.
    old_share = 1 if published.is_upserted else census.old_keys / max(1, plan.rows)
    return decide_shrink(decision, policy, published=published.count, left=summary.ok, old_share=old_share)


def verdict_of(
    decision: CommitDecision,
    plan: Plan,
    summary: RunSummary,
    census: Census,
    job: str,
    cost_usd: float | None,
) -> Verdict:
    return Verdict(
        mode=decision.mode,
        reason=decision.reason,
        total=plan.rows,
        ok=summary.ok,
        retryable=summary.retryable,
        permanent=summary.permanent,
        quarantined=summary.quarantined,
        pending=plan.rows - summary.total,
        failure_rate=summary.failure_rate,
        new=census.new,
        new_failed=census.new_failed,
        bought=census.bought_by[job],
        reused=census.bought_by.total() - census.bought_by[job],
        cost_usd=rounded(cost_usd),
        total_cost_usd=None if census.unpriced else rounded(summary.cost_micros / 1e6),
        failed_buckets=sorted(census.failed_buckets),
    )


def _hold(reason: str) -> CommitDecision:
    return CommitDecision(CommitMode.HOLD, reason)
