"""The adaptive limiter: when the next request may start, and how many may be in flight.

It joins four parts. The pacer keeps to the limits that the user or the provider states. The overload gate
pauses on 429s. The learnt rate finds limits that nobody states. The window follows the latency.
"""

import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from perf_dagster.policy.arguments import check_positive, whole_number
from perf_dagster.policy.backpressure import derive_concurrency_limit
from perf_dagster.policy.learnt_rate import Estimate, LearntRate
from perf_dagster.policy.overload import OverloadGate
from perf_dagster.policy.pacer import Pacer
from perf_dagster.policy.window import FIRST_SIZE, Window
from perf_dagster.records import StatedLimits, Usage

TARGET_UTILIZATION = 0.8
_RETUNE_S = 0.05  # rates and percentiles are worked out this often, not once a reply
_SHORTEST_SLOT_S = 0.1  # a slot is also held while its reply is stored
_REPORT_LAG_S = 1.0  # a peer's report may be this much older than it says


class LimiterReport(Struct, frozen=True):
    """What a sender tells its peers. It holds no absolute time, since their clocks differ."""

    serial: int
    stated: StatedLimits
    stated_age_s: float | None  # None unless the provider told this sender itself
    output_counts: bool
    estimate: Estimate
    halvings: int
    usual_latency_s: float | None
    retry_after_s: float


class Limiter:
    """One sender's limiter for one endpoint and model. Times are seconds on any steady clock.

    To send: hold one of `concurrency` slots, wait until `delay` gives 0, and call `sent` at once.
    `size` is always the bytes of the request's text.
    """

    def __init__(self, *, max_concurrency: int, timeout_s: float, configured: StatedLimits) -> None:
        check_positive("timeout_s", timeout_s)
        for name, limit in asdict(configured).items():
            if limit is not None:
                check_positive(f"{name}_per_minute", limit)
        self._max_concurrency = whole_number("max_concurrency", max_concurrency, minimum=1)
        self._pacer = Pacer(configured)
        self._gate = OverloadGate()
        self._learnt = LearntRate()
        self._window = Window(timeout_s)
        self._fraction = 1.0
        self._climbed_at = self._retry_at = self._stated_at = -math.inf
        self._replies_since_climb = self._reports_made = 0
        self._reports_seen: Sequence[LimiterReport] = ()
        self.concurrency = 1
        self._retune()

    def delay(self, now: float) -> float:
        """Seconds until the next send may start; 0 if it may now."""
        gate = self._gate
        if gate.overloaded and now >= gate.closed_until:
            self._end_overload(now)
        start = self._pacer.free_at
        if gate.closed_until > start:
            start = gate.closed_until
        return start - now if start > now else 0.0

    def sent(self, now: float, size: int) -> None:
        self._pacer.charge(now, size)
        self._gate.sent(now)
        if self._learnt.tolerance:
            self._learnt.tolerance.sent(self.concurrency)

    def succeeded(self, now: float, sent_at: float, size: int, usage: Usage | None) -> None:
        window = self._window
        if usage is not None:
            self._pacer.meter.record(size, usage)
        is_first = not window.latency_s
        window.replied(now, sent_at)
        self._replies_since_climb += 1
        if is_first or now - self._climbed_at >= _RETUNE_S:
            self._climb(now)
        self.concurrency = int(window.size)

    def throttled(self, now: float, sent_at: float, size: int, retry_after_s: float | None) -> None:
        if retry_after_s is not None and 0 < retry_after_s < math.inf:
            self._retry_at = max(self._retry_at, now + retry_after_s)
            self._gate.close_until(self._retry_at)
        tolerance = self._learnt.tolerance
        self._gate.refused(now, sent_at, tolerated=tolerance is not None and tolerance.covers_refusal(now))

    def too_large(self, size: int) -> None:
        """A request was refused for its size, so the others need not wait for its tokens."""
        if not self.exceeded_token_limit(size):  # else it was never charged
            self._pacer.refund(size)

    def timed_out(self, now: float, sent_at: float) -> None:
        self._window.timed_out(now, sent_at)
        self.concurrency = int(self._window.size)

    def state_limits(self, now: float, limits: StatedLimits) -> None:
        """Take in a reply's headers. A limit that they leave out, or give as nonsense, stays as it was."""
        usable = {name: limit for name, limit in asdict(limits).items() if limit and 0 < limit < math.inf}
        if not usable:
            return
        self._stated_at = now
        stated = replace(self._pacer.stated, **usable)
        if stated != self._pacer.stated:
            self._pacer.stated = stated
            self._retune()

    def exceeded_token_limit(self, size: int) -> float | None:
        """The known limit on tokens a minute that one request of this size exceeds by itself, if any."""
        return self._pacer.exceeded_token_limit(size)

    def report(self, now: float) -> LimiterReport:
        self._reports_made += 1
        return LimiterReport(
            serial=self._reports_made,
            stated=self._pacer.stated,
            stated_age_s=now - self._stated_at if self._stated_at > -math.inf else None,
            output_counts=self._pacer.output_counts,
            estimate=self._learnt.estimate,
            halvings=self._window.halvings,
            usual_latency_s=self._window.usual_s if self._window.latency_s else None,
            retry_after_s=max(0.0, self._retry_at - now),
        )

    def share(self, now: float, fraction: float, peers: Sequence[LimiterReport]) -> None:
        """Keep to `fraction` of the limits, and take in what the other senders have learnt."""
        if not 0 < fraction <= 1:
            raise ValueError(f"fraction must be above 0 and at most 1, not {fraction!r}.")
        self._fraction = fraction
        stated_age_s = now - self._stated_at - _REPORT_LAG_S
        for peer in peers:
            if peer in self._reports_seen:  # or a dead peer's last pause would start again and again
                continue
            if peer.retry_after_s:
                self._gate.close_until(now + peer.retry_after_s)
            if peer.stated_age_s is not None and peer.stated_age_s < stated_age_s:
                self._pacer.stated, stated_age_s = peer.stated, peer.stated_age_s
            self._pacer.output_counts |= peer.output_counts
            self._learnt.adopt(now, peer.estimate)
            self._window.follow(now, peer.halvings, peer.usual_latency_s)
        self._reports_seen = tuple(peers)
        self._retune()

    def _climb(self, now: float) -> None:
        attainable_rate = self._max_concurrency / self._window.latency_s
        self._learnt.climb(
            now - self._climbed_at, self._replies_since_climb / self._fraction, attainable_rate
        )
        self._climbed_at, self._replies_since_climb = now, 0
        self._retune()

    def _end_overload(self, now: float) -> None:
        pacer = self._pacer
        overload = self._gate.reopen(now, 1 / pacer.rate, self._fraction)
        if overload and self._window.latency_s:  # before the first reply there is no rate to cut
            paced_rate = pacer.rate
            rate = min(paced_rate, self.concurrency / self._window.latency_s)
            if pacer.stated.tokens and not pacer.output_counts:
                pacer.output_counts = True
                self._retune()
            if pacer.rate >= rate:  # else counting the output explains it
                self._learnt.cut(now, overload, rate / self._fraction, paced=rate == paced_rate)
                self._retune()
        self._climbed_at, self._replies_since_climb = now, 0
        pacer.forgo_catch_up(max(now, self._gate.closed_until))

    def _retune(self) -> None:
        pacer, window = self._pacer, self._window
        pacer.reprice(self._fraction, self._learnt.estimate.rate)
        slots = max(1, int(self._max_concurrency * self._fraction))
        if not window.latency_s:  # until a reply shows that the key and the model are good
            window.limit_to(slots)
            window.size = min(window.size, math.ceil(FIRST_SIZE * self._fraction))
        elif pacer.rate == math.inf:
            window.limit_to(slots)
        else:
            p95_ms = 1000 * max(window.p95_s(), _SHORTEST_SLOT_S)
            plan = derive_concurrency_limit(pacer.rate, p95_ms, TARGET_UTILIZATION, max_concurrency=slots)
            window.limit_to(plan.target_concurrency)
            window.skip_slow_start(self._fraction)
        self.concurrency = int(window.size)
