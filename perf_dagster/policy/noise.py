"""Tells 429s that do not depend on our rate from those that do.

A real limit stops refusing once we are under it. If cut after cut has taken the rate well below what the
provider was just accepting, and it still refuses, then slowing down is no cure.
"""

from perf_dagster.policy.overload import Overload

_WELL_BELOW = 0.8
_BURST = 10  # refusals beyond the tolerated share that make an overload after all
_LIFE_S, _LIFE_SENDS = 60.0, 2000  # after both, the proof is needed again


class Descent:
    """A run of overloads, each at a lower rate than the one before."""

    def __init__(self, rate: float) -> None:
        self.first_rate = self.last_rate = rate
        self._accepted_rates: list[float] = []
        self._accepted = self._refused = 0.0

    def add(self, rate: float, overload: Overload) -> None:
        self.last_rate = rate
        self._accepted += overload.accepted
        self._refused += overload.refused
        # A count over a span can be one too high, which matters when it is small.
        self._accepted_rates.append(min(rate, (overload.accepted - 1) / overload.span_s))

    @property
    def is_suspect(self) -> bool:
        return self.last_rate < self._proven_rate()

    def noise(self) -> float:
        """The share of refusals to put up with, which leaves room for chance. 0 without proof."""
        if self.last_rate >= _WELL_BELOW * self._proven_rate():
            return 0.0
        return min(0.5, 2 * self._refused / (self._accepted + self._refused))

    def _proven_rate(self) -> float:
        """The second highest rate accepted: the highest may date from before the limit was lowered."""
        return sorted(self._accepted_rates)[-2] if len(self._accepted_rates) > 1 else 0.0


class Tolerance:
    """Lets a share of calls be refused, for a while, without that counting as an overload."""

    def __init__(self, now: float, share: float) -> None:
        self._share = share
        self._since = now
        self._sends = 0
        self._excess = 0.0

    def sent(self, concurrency: int) -> None:
        self._sends += 1
        # A whole window can leave before its first refusal is back, so that much credit is kept.
        self._excess = max(self._excess - self._share, -self._share * concurrency)

    def covers_refusal(self, now: float) -> bool:
        self._excess += 1
        has_lapsed = now - self._since > _LIFE_S and self._sends > _LIFE_SENDS
        return self._excess < _BURST and not has_lapsed
