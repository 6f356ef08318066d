"""The adaptive limiter: when the next request may start, and how many may be in flight."""

import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from perf_dagster.policy.arguments import whole_number
from perf_dagster.policy.backpressure import derive_concurrency_limit
from perf_dagster.policy.learnt_rate import Estimate, LearntRate
from perf_dagster.policy.pacer import Pacer
from perf_dagster.policy.window import FIRST_SIZE, Window
from perf_dagster.records import StatedLimits, Usage

TARGET_UTILIZATION = 0.8
LONGEST_BACKOFF_S = 10.0
_RETUNE_S = 0.05
_SHORTEST_SLOT_S = 0.1


class LimiterReport(Struct, frozen=True):
    serial: int
    stated: StatedLimits
    stated_age_s: float | None
    output_counts: bool
    estimate: Estimate
    pause_s: float


class Limiter:
    def __init__(self, *, max_concurrency: int, timeout_s: float, configured: StatedLimits) -> None:
        self._max_concurrency = whole_number("max_concurrency", max_concurrency, minimum=1)
        self._pacer = Pacer(configured)
        self._window = Window(timeout_s)
        self._learnt = LearntRate()
        self._fraction = 1.0
        self.concurrency = min(FIRST_SIZE, self._max_concurrency)
        self._paused_until = self._retry_at = self._retuned_at = self._grown_at = -math.inf
        self._resumed_at = -math.inf
        self._stated_at: float | None = None
        self._overloaded_at: float | None = None
        self._sends = self._refusals = self._replies = self._sends_at_refusal = 0
        self._backoff_s = self._settle_s = 0.0
        self._serial = 0
        self._seen: Sequence[LimiterReport] = ()
        self._opened = False
        self._retune(-math.inf)

    def delay(self, now: float) -> float:
        start = self._pacer.free_at
        if self._paused_until > start:
            start = self._paused_until
        if start > now:
            return start - now
        if self._overloaded_at is not None:
            self._judge_overload(now, self._overloaded_at)
            return self.delay(now)
        return 0.0

    def sent(self, now: float, size: int) -> None:
        self._sends += 1
        self._pacer.charge(now, size)
        if self._backoff_s and self._sends == 1:
            self._paused_until = max(self._paused_until, now + self._settle_s)

    def succeeded(self, now: float, sent_at: float, size: int, usage: Usage | None) -> None:
        window = self._window
        self._replies += 1
        if usage is not None:
            self._pacer.meter.record(size, usage)
        if not window.latency_s:
            window.ceiling = self._slots()
        window.replied(now, now - sent_at or 1e-6)
        if now - self._grown_at >= _RETUNE_S:
            self._learnt.grow(
                now - self._grown_at, self._replies, self._slots() / window.latency_s / self._fraction
            )
            self._grown_at, self._replies = now, 0
            self._retune(now)
        self.concurrency = int(window.size)

    def throttled(self, now: float, sent_at: float, size: int, retry_after_s: float | None) -> None:
        if retry_after_s is not None and 0 < retry_after_s < math.inf:
            self._retry_at = max(self._retry_at, now + retry_after_s)
            self._paused_until = max(self._paused_until, self._retry_at)
        if sent_at < self._resumed_at:
            return
        self._refusals += 1
        if self._overloaded_at is None:
            sends, self._sends_at_refusal = self._sends - self._sends_at_refusal, self._sends
            if self._learnt.is_noise(now, sends):
                return
            self._overloaded_at = now
            self._settle_s = min(1.0, 0.005 + 2 * (now - sent_at))
            self._paused_until = max(self._paused_until, now + self._settle_s)

    def timed_out(self, now: float, sent_at: float) -> None:
        self._window.timed_out(now, sent_at)
        self.concurrency = int(self._window.size)

    def state_limits(self, now: float, limits: StatedLimits) -> None:
        usable = {name: limit for name, limit in asdict(limits).items() if limit and 0 < limit < math.inf}
        if usable:
            self._stated_at = now
            stated = replace(self._pacer.stated, **usable)
            if stated != self._pacer.stated:
                self._pacer.stated = stated
                self._retune(now)

    def exceeded_token_limit(self, size: int) -> float | None:
        return self._pacer.exceeded_token_limit(size)

    def report(self, now: float) -> LimiterReport:
        self._serial += 1
        return LimiterReport(
            serial=self._serial,
            stated=self._pacer.stated,
            stated_age_s=None if self._stated_at is None else now - self._stated_at,
            output_counts=self._pacer.output_counts,
            estimate=self._learnt.estimate,
            pause_s=max(0.0, self._retry_at - now),
        )

    def share(self, now: float, fraction: float, peers: Sequence[LimiterReport]) -> None:
        self._fraction = fraction
        age_s = math.inf if self._stated_at is None else now - self._stated_at - 1
        for peer in peers:
            if peer in self._seen:
                continue
            if peer.pause_s:
                self._paused_until = max(self._paused_until, now + peer.pause_s)
            if peer.stated_age_s is not None and peer.stated_age_s < age_s:
                self._pacer.stated, age_s = peer.stated, peer.stated_age_s
            self._pacer.output_counts |= peer.output_counts
            self._learnt.adopt(now, peer.estimate)
        self._seen = tuple(peers)
        self._retune(now)

    def _judge_overload(self, now: float, overloaded_at: float) -> None:
        accepted, refused = self._sends - self._refusals, self._refusals
        self._overloaded_at = None
        self._sends = self._refusals = self._sends_at_refusal = self._replies = 0
        self._resumed_at = self._grown_at = now
        pacer = self._pacer
        if accepted <= 0:
            self._backoff_s = min(LONGEST_BACKOFF_S, 2 * self._backoff_s or max(0.05, 1 / pacer.rate))
            self._paused_until = overloaded_at + self._backoff_s
        else:
            self._backoff_s = 0.0
            rate = min(pacer.rate, self.concurrency / (self._window.latency_s or 1.0))
            if not pacer.output_counts and pacer.stated.tokens:
                pacer.output_counts = True
                self._retune(now)
                if pacer.rate < rate * 0.99:
                    pacer.forgo_catch_up(now)
                    return
            f = self._fraction
            self._learnt.cut(overloaded_at, rate / f, accepted / f, refused / f)
            self._retune(now)
        pacer.forgo_catch_up(max(now, self._paused_until))

    def _slots(self) -> int:
        return max(1, int(self._max_concurrency * self._fraction))

    def _retune(self, now: float) -> None:
        pacer, window = self._pacer, self._window
        pacer.reprice(now, self._fraction, self._learnt.estimate.rate)
        slots = self._slots()
        if not window.latency_s:
            window.limit_to(min(slots, math.ceil(FIRST_SIZE * self._fraction)))
        elif pacer.rate == math.inf:
            window.limit_to(slots)
        else:
            p95_ms = 1000 * max(window.p95_s(), _SHORTEST_SLOT_S)
            plan = derive_concurrency_limit(pacer.rate, p95_ms, TARGET_UTILIZATION, max_concurrency=slots)
            window.limit_to(plan.target_concurrency)
            window.open(self._fraction)
        self.concurrency = int(window.size)
