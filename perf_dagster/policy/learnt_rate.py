"""Finds a limit that nobody states, from overloads alone.

The limit lies between the rate that was accepted from one overload to the next and the rate at which the
second came. So sending restarts just under the first, climbs quickly towards the second, lingers below it,
and then climbs ever faster in case the limit has risen. The curve is that of TCP's CUBIC.
"""

import math

from msgspec import Struct
from msgspec.structs import replace

from perf_dagster.policy.noise import Descent, Tolerance
from perf_dagster.policy.overload import Overload

_MARGIN = 0.96
_DEEPEST_CUT = 0.5
_TRIAL_CUT = 0.75  # when the 429s look like noise: finds out in a few overloads, not in dozens
_SHORTEST_CLIMB_S, _USUAL_CLIMB_S, _LONGEST_CLIMB_S = 2.0, 5.0, 25.0
_CLIMB_PER_PAUSE = 20  # an overload that costs a long pause is risked less often
_FEWEST_CLIMB_REPLIES, _USUAL_CLIMB_REPLIES = 30, 100
_CLIMB_PER_CALM = 4  # an overload soon after the last says little about the limit, so its climb is short


class Estimate(Struct, frozen=True, gc=False):
    """The learnt rate of all senders together, in requests a second. The highest revision is the newest."""

    revision: int = 0
    noise: float = 0.0  # the share of calls that may be refused whatever the rate
    start: float | None = None  # None: no limit is known
    plateau: float | None = None  # None: still searching, and each climb doubles the rate
    # A climb takes both, so that at low rates too the 429s stay a small share of the calls.
    climb_s: float = 1.0
    climb_replies: float = 5
    progress: float = 0.0  # in climbs

    @property
    def rate(self) -> float:
        if self.start is None:
            return math.inf
        if self.plateau is None:
            return self.start * math.exp2(self.progress)
        if self.progress < 1:
            return self.plateau - (self.plateau - self.start) * (1 - self.progress) ** 3
        return self.plateau * math.exp(2 * (self.progress - 1) ** 3)


class LearntRate:
    def __init__(self) -> None:
        self.estimate = Estimate()
        self.tolerance: Tolerance | None = None
        self._descent: Descent | None = None

    def adopt(self, now: float, estimate: Estimate) -> None:
        if estimate.revision > self.estimate.revision:
            self.estimate = estimate
            self.tolerance = Tolerance(now, estimate.noise) if estimate.noise else None

    def climb(self, elapsed_s: float, replies: float, attainable_rate: float) -> None:
        estimate = self.estimate
        if estimate.start is None:
            return
        step = min(elapsed_s / estimate.climb_s, replies / estimate.climb_replies, 0.5)
        self.estimate = replace(estimate, progress=estimate.progress + step)
        if self.estimate.rate > 2 * attainable_rate:  # it no longer holds anything back
            self.estimate = Estimate(estimate.revision, estimate.noise)

    def cut(self, now: float, overload: Overload, rate: float, *, paced: bool) -> None:
        """Revise the estimate after an overload that came while all senders together sent at `rate`."""
        revised = self._revise(overload, rate, paced=paced)
        self.adopt(now, replace(revised, revision=self.estimate.revision + 1))

    def _revise(self, overload: Overload, rate: float, *, paced: bool) -> Estimate:
        descent = self._descent
        if descent is None or self.estimate.start is None or self.estimate.noise:
            # With no earlier overload to measure from, what was accepted may have been a saved-up burst.
            self._descent = Descent(rate)
            if not paced:
                return Estimate(start=_DEEPEST_CUT * rate)
            return Estimate(
                start=_MARGIN * rate, plateau=rate, climb_s=_USUAL_CLIMB_S, climb_replies=_USUAL_CLIMB_REPLIES
            )
        if rate >= descent.last_rate:
            self._descent = Descent(rate)
            return _next_climb(overload, rate, trial=False)
        descent.add(rate, overload)
        if noise := descent.noise():
            return Estimate(noise=noise, start=descent.first_rate)
        return _next_climb(overload, rate, trial=descent.is_suspect)


def _next_climb(overload: Overload, rate: float, *, trial: bool) -> Estimate:
    accepted_rate = overload.accepted / overload.span_s
    if overload.sending_s > 3 * overload.paused_s:  # too long to have run on what the pause saved up
        accepted_rate = overload.accepted / overload.sending_s
    plateau = rate * (_TRIAL_CUT if trial else _MARGIN)
    climb_s = min(_USUAL_CLIMB_S + _CLIMB_PER_PAUSE * overload.paused_s, _LONGEST_CLIMB_S)
    return Estimate(
        start=min(plateau, _MARGIN * max(accepted_rate, _DEEPEST_CUT * rate)),
        plateau=plateau,
        climb_s=_clamp(_CLIMB_PER_CALM * overload.span_s, _SHORTEST_CLIMB_S, climb_s),
        climb_replies=_clamp(
            _CLIMB_PER_CALM * overload.accepted, _FEWEST_CLIMB_REPLIES, _USUAL_CLIMB_REPLIES
        ),
    )


def _clamp(value: float, lowest: float, highest: float) -> float:
    return max(lowest, min(value, highest))
