"""Finds a limit that nobody states, from 429s alone."""

import math

from msgspec import Struct
from msgspec.structs import replace

_MARGIN = 0.95
_CYCLE_S = 15.0
_CYCLE_REPLIES = 100
_SEARCH_DOUBLING_S = 1.0
_SEARCH_DOUBLING_REPLIES = 10
_NOISE_CUTS = 5
_NOISE_BURST = 10
_NOISE_LIFE_S = 60.0


class Estimate(Struct, frozen=True, gc=False):
    revision: int = 0
    start: float | None = None
    ceiling: float | None = None
    progress: float = 0.0
    noise: float = 0.0

    @property
    def rate(self) -> float:
        if self.start is None:
            return math.inf
        if self.ceiling is None:
            return self.start * math.exp2(self.progress)
        if self.progress < 1:
            return self.ceiling - (self.ceiling - self.start) * (1 - self.progress) ** 3
        return self.ceiling * math.exp(2 * (self.progress - 1) ** 3)


class _Descent(Struct):
    first_rate: float
    last_rate: float
    proven_rate: float = 0.0
    cuts: int = 0
    accepted: float = 0
    refused: float = 0


class LearntRate:
    def __init__(self) -> None:
        self.estimate = Estimate()
        self._overloaded_at = -math.inf
        self._descent = _Descent(0, 0)
        self._noise_until = -math.inf
        self._excess = 0.0

    def adopt(self, now: float, other: Estimate) -> None:
        ours = self.estimate
        if other.revision > ours.revision:
            self.estimate = other
            if other.noise and not ours.noise:
                self._noise_until = now + _NOISE_LIFE_S

    def grow(self, elapsed_s: float, replies: float, attainable_rate: float) -> None:
        estimate = self.estimate
        if estimate.start is None:
            return
        if estimate.ceiling is None:
            step = min(elapsed_s / _SEARCH_DOUBLING_S, replies / _SEARCH_DOUBLING_REPLIES)
        else:
            step = min(elapsed_s / _CYCLE_S, replies / _CYCLE_REPLIES)
        self.estimate = replace(estimate, progress=estimate.progress + min(step, 1))
        if self.estimate.rate > 2 * attainable_rate:
            self.estimate = replace(estimate, start=None, ceiling=None, progress=0)

    def is_noise(self, now: float, sends_since_last: int) -> bool:
        if now >= self._noise_until or not self.estimate.noise:
            return False
        self._excess = max(0, self._excess - sends_since_last * self.estimate.noise) + 1
        return self._excess < _NOISE_BURST

    def cut(self, at: float, rate: float, accepted: float, refused: float) -> None:
        elapsed_s = max(at - self._overloaded_at, 1e-6)
        self._overloaded_at = at
        self._excess = 0
        revision = self.estimate.revision + 1
        descent = self._descent
        if self.estimate.start is None or self.estimate.noise:
            self._descent = _Descent(rate, rate)
            self.estimate = Estimate(revision, rate / 2)
            return
        if rate >= descent.last_rate and descent.cuts:
            self._descent = descent = _Descent(rate, rate)
        else:
            descent.last_rate = rate
            descent.cuts += 1
            descent.accepted += accepted
            descent.refused += refused
            descent.proven_rate = max(descent.proven_rate, min(rate, (accepted - 1) / elapsed_s))
        if descent.cuts >= _NOISE_CUTS and rate < 0.8 * descent.proven_rate:
            share = descent.refused / (descent.accepted + descent.refused)
            self.estimate = Estimate(revision, descent.first_rate, noise=min(0.5, 2 * share))
            self._noise_until = at + _NOISE_LIFE_S
            return
        start = _MARGIN * min(rate, max(accepted / elapsed_s, rate / 2))
        self.estimate = Estimate(revision, start, rate)
