"""Pure decisions: nothing here does I/O or reads a clock."""

from perf_dagster.policy.backpressure import (
    ConcurrencyPlan,
    PressureAction,
    PressureDecision,
    PressureLevel,
    PressureReason,
    decide_pressure,
    derive_concurrency_limit,
)
from perf_dagster.policy.commit import (
    CommitDecision,
    CommitMode,
    CommitPolicy,
    ItemRun,
    RunSummary,
    decide_commit,
    summarize_run,
)
from perf_dagster.policy.limiter import Limiter, LimiterReport
from perf_dagster.policy.resume import (
    IdempotencyLookup,
    IdempotencyState,
    PeekableStore,
    ResumePlan,
    plan_resume,
    required_window_ms,
)
from perf_dagster.policy.retries import RetryBudget
from perf_dagster.policy.semaphore import Semaphore
from perf_dagster.policy.sharding import (
    VIRTUAL_BUCKETS,
    ShardPlan,
    bucket_of,
    is_blank_key,
    plan_shards,
    shard_of,
)

__all__ = [
    "VIRTUAL_BUCKETS",
    "CommitDecision",
    "CommitMode",
    "CommitPolicy",
    "ConcurrencyPlan",
    "IdempotencyLookup",
    "IdempotencyState",
    "ItemRun",
    "Limiter",
    "LimiterReport",
    "PeekableStore",
    "PressureAction",
    "PressureDecision",
    "PressureLevel",
    "PressureReason",
    "ResumePlan",
    "RetryBudget",
    "RunSummary",
    "Semaphore",
    "ShardPlan",
    "bucket_of",
    "decide_commit",
    "decide_pressure",
    "derive_concurrency_limit",
    "is_blank_key",
    "plan_resume",
    "plan_shards",
    "required_window_ms",
    "shard_of",
    "summarize_run",
]
