"""Whether a finished batch is published whole, in part, or not at all."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from perf_dagster.policy.arguments import check_proportion, whole_number
from perf_dagster.records import BatchError, Outcome

FEWEST_GUARDED_ROWS = 100  # a smaller table can halve by chance


@dataclass(frozen=True)
class CommitPolicy:
    """When a batch with failed rows may still be published. By default any failure holds it.

    Attributes:
        max_failure_rate: The largest share of failed rows, from 0 to 1, at which the good ones are published.
        allow_partial: If false, any failure holds the batch, whatever `max_failure_rate` is.
        max_shrink: The largest share of its rows that a table may lose, if what is left is mostly old.
        max_new_failure_rate: A further limit, on the rows that are new since the last publish alone.
        allow_empty: If true, an empty source is published as an empty table.
    """

    max_failure_rate: float = 0.0
    allow_partial: bool = True
    max_shrink: float = 0.5
    allow_empty: bool = False
    max_new_failure_rate: float | None = None

    def __post_init__(self) -> None:
        check_proportion("max_failure_rate", self.max_failure_rate)
        check_proportion("max_shrink", self.max_shrink)
        if self.max_new_failure_rate is not None:
            check_proportion("max_new_failure_rate", self.max_new_failure_rate)
        for name in ("allow_partial", "allow_empty"):
            if getattr(self, name) not in (True, False):  # the text "false" would count as true
                raise BatchError(f"{name} must be True or False, not {getattr(self, name)!r}.")


class ItemRun(Struct, frozen=True, gc=False):
    """How one row ended, and what it cost in millionths of a dollar."""

    key: str
    outcome: Outcome | str
    attempts: int
    cost_micros: float


class RunSummary(Struct, frozen=True):
    total: int
    ok: int
    retryable: int
    permanent: int
    quarantined: int
    failure_rate: float
    cost_micros: float


class CommitMode(StrEnum):
    ALL = "all"
    PARTIAL = "partial"
    HOLD = "hold"


class CommitDecision(Struct, frozen=True):
    mode: CommitMode
    reason: str


def summarize_run(runs: Iterable[ItemRun]) -> RunSummary:
    """Count the outcomes and add up the cost, in one pass and constant memory."""
    counts = {outcome.value: 0 for outcome in Outcome}
    cost_micros: float = 0
    for run in runs:
        whole_number("attempts", run.attempts, minimum=0)
        if run.cost_micros < 0:
            raise ValueError(f"cost_micros must not be negative, but is {run.cost_micros!r}.")
        if run.outcome not in counts:
            raise ValueError(f"outcome must be one of {', '.join(counts)}, not {run.outcome!r}.")
        counts[run.outcome] += 1
        cost_micros += run.cost_micros
    total = sum(counts.values())
    failure_rate = (total - counts[Outcome.OK]) / total if total else 0.0
    return RunSummary(total=total, failure_rate=failure_rate, cost_micros=cost_micros, **counts)


def decide_commit(summary: RunSummary, policy: CommitPolicy) -> CommitDecision:
    if summary.total == 0 and policy.allow_empty:
        return CommitDecision(CommitMode.ALL, "The source has no rows, and allow_empty is on.")
    if summary.total == 0:
        way_on = "If that is right, set CommitPolicy(allow_empty=True)."
        return CommitDecision(
            CommitMode.HOLD, f"The batch has no rows, so there is nothing to publish. {way_on}"
        )
    if summary.failure_rate == 0:
        return CommitDecision(CommitMode.ALL, "Every row succeeded.")

    rows = "row" if summary.total == 1 else "rows"
    failed = f"{summary.total - summary.ok:,} of {summary.total:,} {rows} failed"
    failed += f" ({_percent(summary.failure_rate)})"
    allowed = f"the {_percent(policy.max_failure_rate)} that max_failure_rate allows"
    if not policy.allow_partial:
        return CommitDecision(CommitMode.HOLD, f"{failed}, and allow_partial is off.")
    if summary.failure_rate <= policy.max_failure_rate:
        return CommitDecision(CommitMode.PARTIAL, f"{failed}, within {allowed}.")
    return CommitDecision(CommitMode.HOLD, f"{failed}, more than {allowed}.")


def decide_new_failures(
    decision: CommitDecision, policy: CommitPolicy, *, new: int, failed: int
) -> CommitDecision:
    """Hold a night whose rows mostly failed, which a large table of older rows would hide."""
    limit = policy.max_new_failure_rate
    if decision.mode is CommitMode.HOLD or limit is None or not new or failed / new <= limit:
        return decision
    return CommitDecision(
        CommitMode.HOLD,
        f"{failed:,} of the {new:,} rows since the last publish failed ({_percent(failed / new)}), more than "
        f"the {_percent(limit)} that max_new_failure_rate allows.",
    )


def decide_upsert(summary: RunSummary, policy: CommitPolicy, still_failing: int) -> CommitDecision:
    """For rows that are added to a published table. A night with none is no fault.

    Failures that an earlier publish allowed do not count again, or they would hold every small night.
    """
    allowed = still_failing if policy.allow_partial and policy.max_failure_rate else 0
    total = summary.total - allowed
    if total:
        decision = decide_commit(
            replace(summary, total=total, failure_rate=(total - summary.ok) / total), policy
        )
    else:
        decision = CommitDecision(CommitMode.ALL, "There are no new rows.")
    if not allowed:
        return decision
    earlier = f"Rows that failed before and still do, which are not counted: {allowed:,}."
    if decision.mode is CommitMode.ALL:
        return CommitDecision(CommitMode.PARTIAL, f"No new row failed. {earlier}")
    return CommitDecision(decision.mode, f"{decision.reason} {earlier}")


def decide_shrink(
    decision: CommitDecision, policy: CommitPolicy, *, published: int, left: int, old_share: float
) -> CommitDecision:
    """Hold a table that has lost most of its rows. One of mostly new rows is a quiet day, and passes.

    `old_share` is the share of the source's keys that the published table has too.
    """
    lost = published - left
    if published < FEWEST_GUARDED_ROWS or lost <= published * policy.max_shrink or old_share <= 0.5:
        return decision
    return CommitDecision(
        CommitMode.HOLD,
        f"The table would shrink from {published:,} rows to {left:,}, and lose {_percent(lost / published)}, "
        f"more than the {_percent(policy.max_shrink)} that max_shrink allows. If the source arrived "
        "incomplete, mend it and run again. If it is right, run with accept_shrink: true.",
    )


def _percent(rate: float) -> str:
    """Four significant digits, so that one failure in a million does not read as 0.00%."""
    return f"{Decimal(f'{rate * 100:.4g}'):f}%"
