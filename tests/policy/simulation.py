"""Senders and a provider on a virtual clock. The senders drive a Limiter the way the engine does."""

import heapq
import itertools
import math
import random
from collections import deque
from dataclasses import dataclass, field

import msgspec

from perf_dagster.policy import Limiter, LimiterReport
from perf_dagster.records import StatedLimits, Usage

ROW_BYTES, OUTPUT_TOKENS, OUTPUT_CAP = 400, 50, 300


class TokenBucket:
    """Like the two windows: `wait` gives the seconds until an amount fits, and `take` spends it."""

    def __init__(self, span_s):
        self.span_s, self.used, self.at = span_s, 0.0, 0.0

    def wait(self, now, amount, rate):
        room = max(amount, rate * self.span_s)
        self.used, self.at = min(room, max(0.0, self.used - (now - self.at) * rate)), now
        return (self.used + amount - room) / rate

    def take(self, now, amount):
        self.used += amount


class FixedWindow(TokenBucket):
    def wait(self, now, amount, rate):
        if now >= self.at:
            self.used, self.at = 0.0, (now // self.span_s + 1) * self.span_s
        return self.at - now if self.used + amount > rate * self.span_s else 0


class SlidingWindow:
    def __init__(self, span_s):
        self.span_s, self.used, self.taken = span_s, 0.0, deque()

    def wait(self, now, amount, rate):
        while self.taken and self.taken[0][0] <= now:
            self.used -= self.taken.popleft()[1]
        return self.taken[0][0] - now if self.used + amount > rate * self.span_s else 0

    def take(self, now, amount):
        self.used += amount
        self.taken.append((now + self.span_s, amount))


@dataclass(kw_only=True)
class Provider:
    rate: float | None = None  # mean rows a second that the limit allows
    change: tuple[float, float] = (math.inf, 1)  # from this time on, the rate is multiplied by this
    meter: tuple[type, float] = (TokenBucket, 1)
    counts: str = "requests"  # or tokens: "input", "both" or "cap"
    headers: bool = False
    retry_after: str | None = None  # "exact", or rounded up to "seconds"
    refusals_count: bool = False
    random_refusals: float = 0
    refuses_between: tuple[float, float] = (0, 0)
    max_in_flight: float = math.inf  # beyond this, 429
    works_on: int | None = None  # calls at a time; the rest queue in silence
    latency_s: float = 0.3
    latency_sigma: float = 0.1
    slowdown: tuple[float, float] = (math.inf, 1)  # as `change`, for the latency
    hangs: float = 0

    def __post_init__(self):
        self._meter = self.meter[0](self.meter[1])
        self._ends = []

    def rate_at(self, now):
        return self.rate * (self.change[1] if now >= self.change[0] else 1)

    def stated(self, now):
        if not self.headers:
            return StatedLimits()
        per_minute = 60 * self.rate_at(now) * self._amount(ROW_BYTES)
        return StatedLimits(**{"requests" if self.counts == "requests" else "tokens": per_minute})

    def refusal(self, now, size, rng):
        """None if the call is accepted, else the seconds until it would be."""
        if rng.random() < self.random_refusals or self.refuses_between[0] <= now < self.refuses_between[1]:
            return 0.05
        if self.max_in_flight < math.inf:
            self._ends = [end for end in self._ends if end > now]
            if len(self._ends) >= self.max_in_flight:
                return 0.05
        if self.rate is None:
            return None
        amount = self._amount(size)
        wait_s = self._meter.wait(now, amount, self.rate_at(now) * self._amount(ROW_BYTES))
        if wait_s <= 0 or self.refusals_count:
            self._meter.take(now, amount)
        return wait_s if wait_s > 0 else None

    def answer_at(self, now, rng):
        if self.hangs and rng.random() < self.hangs:
            return math.inf
        work_s = self.latency_s * rng.lognormvariate(0, self.latency_sigma)
        work_s *= self.slowdown[1] if now >= self.slowdown[0] else 1
        if self.works_on and len(self._ends) >= self.works_on:  # it works on abandoned calls too
            now = max(now, heapq.heappop(self._ends))
        if self.works_on or self.max_in_flight < math.inf:
            heapq.heappush(self._ends, now + work_s)
        return now + work_s

    def _amount(self, size):
        output = {"input": 0, "both": OUTPUT_TOKENS, "cap": OUTPUT_CAP}
        return 1 if self.counts == "requests" else size // 4 + output[self.counts]


@dataclass
class Sender:
    limiter: Limiter
    clock_offset: float
    in_flight: int = 0
    asleep: bool = False
    stated_at: float = -math.inf
    report: bytes | None = None


@dataclass
class Run:
    """Sends `rows` rows, again after a 429 or a timeout, and keeps what happened."""

    provider: Provider
    rows: int
    seed: int = 0
    senders: int = 1
    max_concurrency: int = 256
    timeout_s: float = 120
    configured: StatedLimits = field(default_factory=StatedLimits)

    def __post_init__(self):
        self.now, self.timeouts = 0.0, 0
        self.sent_at, self.accepted, self.refused_at, self.concurrency = [], [], [], []
        self._rng, self._events, self._order = random.Random(self.seed), [], itertools.count()
        self._unsent, self._unanswered = self.rows, self.rows
        options = {"max_concurrency": self.max_concurrency, "timeout_s": self.timeout_s}
        self._senders = [
            Sender(Limiter(configured=self.configured, **options), clock_offset=1000.0 * index)
            for index in range(self.senders)
        ]
        for index, sender in enumerate(self._senders):
            sender.asleep = True
            self._at(0.03 * index, self._share, sender)
            self._at(0.03 * index, self._wake, sender)
        while self._unanswered:
            self.now, _, action, sender, arguments = heapq.heappop(self._events)
            assert self.now < 20_000, "the run is stuck"
            action(sender, self.now + sender.clock_offset, *arguments)
            self._send(sender, self.now + sender.clock_offset)

    @property
    def refused_share(self):
        return len(self.refused_at) / len(self.sent_at)

    @property
    def share_of_limit(self):
        """The rows answered, over those that the limit allowed in the whole run."""
        before_s = min(self.now, self.provider.change[0])
        allowed = self.provider.rate * (before_s + (self.now - before_s) * self.provider.change[1])
        return self.rows / allowed

    def accepted_rate(self, start, end):
        return sum(start <= at < end for at, _ in self.accepted) / (end - start)

    def _at(self, when, action, sender, *arguments):
        heapq.heappush(self._events, (when, next(self._order), action, sender, arguments))

    def _send(self, sender, clock):
        limiter, rng = sender.limiter, self._rng
        while self._unsent and not sender.asleep and sender.in_flight < limiter.concurrency:
            if delay_s := limiter.delay(clock):
                sender.asleep = True
                late_s = 0.02 if rng.random() < 0.02 else 0
                self._at(self.now + math.ceil(delay_s * 1000) / 1000 + late_s, self._wake, sender)
                return
            size = int(ROW_BYTES * (0.5 + rng.random()))
            limiter.sent(clock, size)
            sender.in_flight += 1
            self._unsent -= 1
            self.sent_at.append(self.now)
            self._at(self.now + 0.002 + 0.006 * rng.random(), self._arrive, sender, clock, size)

    def _wake(self, sender, clock):
        sender.asleep = False

    def _share(self, sender, clock):
        others = [peer.report for peer in self._senders if peer is not sender and peer.report]
        peers = [msgspec.json.decode(report, type=LimiterReport) for report in others]
        sender.limiter.share(clock, 1 / self.senders, peers)
        self.concurrency.append(sender.limiter.concurrency)
        if self.senders > 1:
            sender.report = msgspec.json.encode(sender.limiter.report(clock))
        self._at(self.now + 0.25, self._share, sender)

    def _arrive(self, sender, clock, sent_at, size):
        wait_s = self.provider.refusal(self.now, size, self._rng)
        if wait_s is not None:
            self.refused_at.append(self.now)
            retry_after_s = {"exact": wait_s, "seconds": math.ceil(wait_s)}.get(self.provider.retry_after)
            back_at = self.now + 0.002 + 0.015 * self._rng.random()
            self._at(back_at, self._refused, sender, sent_at, size, retry_after_s)
            return
        self.accepted.append((self.now, size // 4 + OUTPUT_TOKENS))
        answer_at = self.provider.answer_at(self.now, self._rng)
        if answer_at - self.now > self.timeout_s:
            self._at(self.now + self.timeout_s, self._timed_out, sender, sent_at)
        else:
            self._at(answer_at, self._answered, sender, sent_at, size)

    def _refused(self, sender, clock, sent_at, size, retry_after_s):
        sender.limiter.state_limits(clock, self.provider.stated(self.now))
        sender.limiter.throttled(clock, sent_at, size, retry_after_s)
        sender.in_flight -= 1
        self._unsent += 1

    def _timed_out(self, sender, clock, sent_at):
        sender.limiter.timed_out(clock, sent_at)
        sender.in_flight -= 1
        self._unsent += 1
        self.timeouts += 1

    def _answered(self, sender, clock, sent_at, size):
        if clock - sender.stated_at >= 0.1:
            sender.stated_at = clock
            sender.limiter.state_limits(clock, self.provider.stated(self.now))
        sender.limiter.succeeded(clock, sent_at, size, Usage(size // 4, OUTPUT_TOKENS))
        sender.in_flight -= 1
        self._unanswered -= 1
