"""Turns a burst of 429s into one overload, and holds sending while it lasts.

The first 429 stops sending just long enough for the others of its burst to come back. By then every
call since the last overload is known to be accepted or refused, though few have been answered.
"""

import math

from msgspec import Struct

SHORTEST_BACKOFF_S = 0.05
LONGEST_BACKOFF_S = 10.0
_LONGEST_SETTLING_S = 1.0


class Overload(Struct, frozen=True):
    """What happened from one overload to the next: first a pause, then sending."""

    paused_s: float
    sending_s: float
    accepted: float  # by all senders, if the others fared as this one did
    refused: float

    @property
    def span_s(self) -> float:
        return self.paused_s + self.sending_s


class OverloadGate:
    def __init__(self) -> None:
        self.closed_until = -math.inf
        self.overloaded = False
        self._sends = self._refusals = 0
        self._began_at = self._last_began_at = self._reopened_at = -math.inf
        self._settling_s = self._backoff_s = 0.0

    def close_until(self, until: float) -> None:
        self.closed_until = max(self.closed_until, until)

    def sent(self, now: float) -> None:
        self._sends += 1
        if self._backoff_s and self._sends == 1:  # a probe goes alone
            self.close_until(now + self._settling_s)

    def refused(self, now: float, sent_at: float, *, tolerated: bool) -> None:
        if sent_at < self._reopened_at:  # a straggler of the last overload
            return
        self._refusals += 1
        if not (self.overloaded or tolerated):
            self.overloaded = True
            self._began_at = now
            self._settling_s = min(_LONGEST_SETTLING_S, 0.005 + 2 * (now - sent_at))
            self.close_until(now + self._settling_s)

    def reopen(self, now: float, interval_s: float, fraction: float) -> Overload | None:
        """End the overload. If nothing was accepted it says nothing about the rate: back off instead."""
        accepted = self._sends - self._refusals
        overload = None
        if accepted > 0:
            is_first = self._last_began_at == -math.inf
            overload = Overload(
                paused_s=0.0 if is_first else self._reopened_at - self._last_began_at,
                sending_s=max(self._began_at - self._reopened_at, 1e-6),
                accepted=accepted / fraction,
                refused=self._refusals / fraction,
            )
            self._last_began_at = self._began_at
            self._backoff_s = 0.0
        else:
            self._backoff_s = min(LONGEST_BACKOFF_S, max(2 * self._backoff_s, SHORTEST_BACKOFF_S, interval_s))
            self.close_until(self._began_at + self._backoff_s)
        self.overloaded = False
        self._sends = self._refusals = 0
        self._reopened_at = max(now, self.closed_until)
        return overload
