"""How many calls to keep in flight, and what to do with a row that finds no free slot."""

import math
from enum import StrEnum

from msgspec import Struct

from perf_dagster.policy.arguments import whole_number

_UNBOUNDED = 2**53 - 1
_SHORTEST_QUEUE = 8


class ConcurrencyPlan(Struct, frozen=True):
    offered_load: float  # calls in flight, by Little's law
    target_concurrency: int
    headroom: float  # negative when max_concurrency cannot carry the load


class PressureLevel(StrEnum):
    NORMAL = "normal"
    ELEVATED = "elevated"
    CRITICAL = "critical"


class PressureAction(StrEnum):
    ACCEPT = "accept"
    QUEUE = "queue"
    DEGRADE = "degrade"
    REJECT = "reject"


class PressureReason(StrEnum):
    OK = "ok"
    QUEUE_BUILDING = "queue-building"
    WAIT_BUDGET_HALF = "wait-budget-half"
    WAIT_BUDGET_EXCEEDED = "wait-budget-exceeded"
    QUEUE_FULL = "queue-full"


class PressureDecision(Struct, frozen=True, gc=False):
    level: PressureLevel
    action: PressureAction
    reason: PressureReason
    retry_after_ms: float = 0


_ACCEPT = PressureDecision(PressureLevel.NORMAL, PressureAction.ACCEPT, PressureReason.OK)
_QUEUE = PressureDecision(PressureLevel.ELEVATED, PressureAction.QUEUE, PressureReason.QUEUE_BUILDING)
_DEGRADE = PressureDecision(PressureLevel.ELEVATED, PressureAction.DEGRADE, PressureReason.WAIT_BUDGET_HALF)


def derive_concurrency_limit(
    arrival_rps: float,
    p95_service_ms: float,
    target_utilization: float,
    min_concurrency: int = 1,
    max_concurrency: int = _UNBOUNDED,
) -> ConcurrencyPlan:
    """The slots that carry `arrival_rps` while only `target_utilization` of them are busy."""
    if not 0 <= arrival_rps < math.inf:
        raise ValueError(f"arrival_rps must be finite and not negative, not {arrival_rps!r}.")
    if not 0 < p95_service_ms < math.inf:
        raise ValueError(f"p95_service_ms must be finite and positive, not {p95_service_ms!r}.")
    if not 0 < target_utilization < 1:
        raise ValueError(f"target_utilization must be above 0 and below 1, not {target_utilization!r}.")
    fewest = whole_number("min_concurrency", min_concurrency, minimum=1)
    most = whole_number("max_concurrency", max_concurrency, minimum=fewest)

    offered_load = arrival_rps * p95_service_ms / 1000
    target = max(fewest, math.ceil(min(most, offered_load / target_utilization)))
    return ConcurrencyPlan(offered_load, target, target - offered_load)


def decide_pressure(
    *, in_flight: int, limit: int, waiting: int, oldest_wait_ms: float, wait_budget_ms: float
) -> PressureDecision:
    """Accept, queue, degrade or reject. A full queue is reported ahead of a spent wait budget."""
    limit = whole_number("limit", limit, minimum=1)
    if waiting >= max(_SHORTEST_QUEUE, 2 * limit):
        return _reject(PressureReason.QUEUE_FULL, wait_budget_ms)
    if waiting > 0 and oldest_wait_ms >= wait_budget_ms:
        return _reject(PressureReason.WAIT_BUDGET_EXCEEDED, wait_budget_ms)
    if in_flight >= limit:
        half_budget_ms = wait_budget_ms // 2 if math.isfinite(wait_budget_ms) else wait_budget_ms
        return _DEGRADE if oldest_wait_ms >= max(half_budget_ms, 1) else _QUEUE
    return _QUEUE if waiting > 0 else _ACCEPT


def _reject(reason: PressureReason, wait_budget_ms: float) -> PressureDecision:
    return PressureDecision(PressureLevel.CRITICAL, PressureAction.REJECT, reason, max(wait_budget_ms, 1))
