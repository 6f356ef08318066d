"""Spaces sends evenly, so that they stay under every known limit on requests and tokens."""

import math
from collections.abc import Iterator

from msgspec import Struct

from perf_dagster.records import StatedLimits, Usage

SHARE_OF_LIMIT = 0.98  # the rest absorbs jitter on the way to the provider
CATCH_UP_S = 0.02  # time lost to a late timer is made up, to this much
LOOSE_CATCH_UP_S = 1.0  # for limits other than the tightest, so that one long row does not hold up the next
USUAL_TOKENS_PER_BYTE = 0.25
MINUTE_S = 60.0


class TokenMeter:
    """What a request is likely to use, from the recent replies."""

    __slots__ = ("_bytes", "_cached", "_input", "_output", "_replies")

    _MEMORY = 512  # replies; older ones fade

    def __init__(self) -> None:
        self._replies = self._bytes = self._input = self._cached = self._output = 0.0

    def record(self, size: int, usage: Usage) -> None:
        self._replies += 1
        self._bytes += size
        self._input += usage.input_tokens
        self._cached += usage.cache_read_tokens
        self._output += usage.output_tokens
        if self._replies >= self._MEMORY:
            self._replies /= 2
            self._bytes /= 2
            self._input /= 2
            self._cached /= 2
            self._output /= 2

    @property
    def input_per_byte(self) -> float:
        return self._input / self._bytes if self._bytes else USUAL_TOKENS_PER_BYTE

    @property
    def uncached_per_byte(self) -> float:
        return (self._input - self._cached) / self._bytes if self._bytes else USUAL_TOKENS_PER_BYTE

    @property
    def mean_output(self) -> float:
        return self._output / self._replies if self._replies else 0.0

    @property
    def mean_size(self) -> float:
        return self._bytes / self._replies if self._replies else 0.0


class _Limit(Struct, gc=False):
    """One limit, as the seconds of it that a request uses up."""

    each_s: float
    per_byte_s: float
    free_at: float
    longest_s: float
    catch_up_s: float = LOOSE_CATCH_UP_S


class Pacer:
    """A request may start once every limit has paid off the requests before it."""

    def __init__(self, configured: StatedLimits) -> None:
        self.configured = configured
        self.stated = StatedLimits()
        self.meter = TokenMeter()
        # Whether the provider counts output against its stated token limit. Only a 429 can tell.
        self.output_counts = False
        self.free_at = -math.inf
        self.rate = math.inf  # requests a second, of the mean size
        self._paced: dict[str, _Limit] = {}
        self._input_limit = math.inf

    def charge(self, now: float, size: int) -> None:
        free_at = now
        for limit in self._paced.values():
            start = now - limit.catch_up_s
            if limit.free_at > start:
                start = limit.free_at
            cost_s = limit.each_s + limit.per_byte_s * size
            limit.free_at = start = start + (cost_s if cost_s < limit.longest_s else limit.longest_s)
            if start > free_at:
                free_at = start
        self.free_at = free_at

    def refund(self, size: int) -> None:
        """Take back the tokens of a request that the provider did not count."""
        for limit in self._paced.values():
            limit.free_at -= min(limit.per_byte_s * size, limit.longest_s)
        self.free_at = max((limit.free_at for limit in self._paced.values()), default=self.free_at)

    def forgo_catch_up(self, now: float) -> None:
        for limit in self._paced.values():
            limit.free_at = max(limit.free_at, now)

    def reprice(self, fraction: float, learnt_rate: float) -> None:
        """Pace at `fraction` of the limits as they are now known, and of `learnt_rate` a second."""
        paced = {}
        self._input_limit = math.inf
        tightest, tightest_s = None, 0.0
        for name, per_minute, each, per_byte in self._limits(learnt_rate):
            if per_minute is None:
                continue
            if per_byte:
                self._input_limit = min(self._input_limit, per_minute)
            unit_s = MINUTE_S / (per_minute * fraction * SHARE_OF_LIMIT)
            typical_s = (each + per_byte * self.meter.mean_size) * unit_s
            # One huge row costs a minute at most. Rows that all cost more get no such discount.
            longest_s = max(MINUTE_S, min(typical_s, MINUTE_S / fraction)) if per_byte else math.inf
            free_at = self._paced[name].free_at if name in self._paced else -math.inf
            paced[name] = _Limit(each * unit_s, per_byte * unit_s, free_at, longest_s)
            if typical_s >= tightest_s:
                tightest, tightest_s = paced[name], typical_s
        if tightest:
            tightest.catch_up_s = CATCH_UP_S
        self._paced = paced
        self.rate = 1 / tightest_s if tightest_s else math.inf

    def exceeded_token_limit(self, size: int) -> float | None:
        # Both estimates must agree: a wrong yes fails a good row, and a wrong no leaves it to the provider.
        limit = self._input_limit
        if size * USUAL_TOKENS_PER_BYTE > limit and size * self.meter.input_per_byte > limit:
            return limit
        return None

    def _limits(self, learnt_rate: float) -> Iterator[tuple[str, float | None, float, float]]:
        """Each limit's name and allowance a minute, then what it counts for a request and for a byte."""
        configured, stated = self.configured, self.stated
        per_byte, output = self.meter.input_per_byte, self.meter.mean_output
        yield "configured requests", configured.requests, 1, 0
        yield "configured tokens", configured.tokens, output, per_byte
        yield "configured input", configured.input_tokens, 0, per_byte
        yield "configured output", configured.output_tokens, output, 0
        # The user's figure wins, even a higher one: a gateway's headers may describe one deployment of many.
        if configured.requests is None:
            yield "stated requests", stated.requests, 1, 0
        if configured.tokens is None:
            yield "stated tokens", stated.tokens, output if self.output_counts else 0, per_byte
        yield "stated input", stated.input_tokens, 0, self.meter.uncached_per_byte
        yield "stated output", stated.output_tokens, output, 0
        if learnt_rate < math.inf:
            yield "learnt", learnt_rate * MINUTE_S / SHARE_OF_LIMIT, 1, 0
