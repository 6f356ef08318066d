"""How many calls may be in flight, judged by latency alone.

A reply is late if it took over a quarter of the timeout, and much longer than replies used to. A prompt one
grows the window by a slot, or by two if rounds are long and nothing hints at a queue. A run of late ones
halves it: a long tail makes some replies late, but a server that queues in silence makes them all late. If
two halvings do not bring the latency down, the provider is merely slow, and that latency becomes the usual.
"""

import math
from collections import deque

FIRST_SIZE = 4
_RISEN = 1.5  # times the usual latency
_FALLEN = 0.6  # of the peak
_HALVINGS_TO_TRY = 2
_LONG_ROUND_S = 1.0  # below it, faster growth saves little time and overshoots an unstated limit
_FAR_FROM_LATE = 1 / 16  # of the timeout: a queue three times as long would still be prompt


class Window:
    def __init__(self, timeout_s: float) -> None:
        self.size: float = FIRST_SIZE
        self.latency_s = 0.0  # a moving mean; 0 until the first reply
        self.halvings = 0
        self._ceiling = FIRST_SIZE
        self._timeout_s = timeout_s
        self._recent_s: deque[float] = deque(maxlen=200)
        self.usual_s = self._late_s = math.inf
        self._halved_at = -math.inf
        self._peak_s = 0.0
        self._late_run = self._tries = 0

    def p95_s(self) -> float:
        return sorted(self._recent_s)[len(self._recent_s) * 95 // 100]

    def limit_to(self, ceiling: int) -> None:
        self._ceiling = ceiling
        self.size = min(self.size, ceiling)

    def skip_slow_start(self, fraction: float) -> None:
        """Open as far as a server that works on one call at a time could still answer in time."""
        if not self.halvings:
            safe = fraction * self._timeout_s / 4 / self.latency_s
            self.size = min(self._ceiling, max(self.size, safe))

    def replied(self, now: float, sent_at: float) -> None:
        latency_s = now - sent_at if now > sent_at else 1e-6
        self._recent_s.append(latency_s)
        mean_s = self.latency_s or latency_s
        self.latency_s = mean_s = mean_s + (latency_s - mean_s) / (2 + self.size / 4)
        if mean_s < self.usual_s:
            self._take_as_usual(mean_s)

        if latency_s > self._late_s:
            self._late(now, sent_at, mean_s)
        elif sent_at >= self._halved_at:
            self._late_run = self._tries = 0
            if self.size < self._ceiling:
                hurry = not self.halvings and _LONG_ROUND_S <= mean_s < self._timeout_s * _FAR_FROM_LATE
                self.size = min(self._ceiling, self.size + (2 if hurry else 1))

    def timed_out(self, now: float, sent_at: float) -> None:
        if self._ends_late_run(sent_at):
            self._halve(now)
            self._tries = 0  # a timeout hides how long the call would have taken
            self._late_s = self._timeout_s / 4  # what was taken as usual may have been a queue

    def follow(self, now: float, halvings: int, usual_s: float | None) -> None:
        """Keep in step with a peer, or the queue that it makes would pass for the usual latency."""
        if not self.halvings and usual_s is not None and usual_s < self.usual_s:
            self._take_as_usual(usual_s)
        if halvings > self.halvings:
            self._halve(now)
            self.halvings = halvings

    def _late(self, now: float, sent_at: float, mean_s: float) -> None:
        self._peak_s = max(self._peak_s, mean_s) if self._tries else mean_s
        if not self._ends_late_run(sent_at):
            return
        if self._tries == _HALVINGS_TO_TRY:
            self._tries = 0
            if mean_s > self._peak_s * _FALLEN:
                self._take_as_usual(mean_s)
                return
        else:
            self._tries += 1
        self._halve(now)

    def _ends_late_run(self, sent_at: float) -> bool:
        if sent_at < self._halved_at:  # it met the load from before the last halving
            return False
        self._late_run += 1
        return self._late_run >= 3 + self.size // 8

    def _halve(self, now: float) -> None:
        self.size = max(1, self.size / 2)
        self.halvings += 1
        self._halved_at = now
        self._late_run = 0

    def _take_as_usual(self, latency_s: float) -> None:
        self.usual_s = latency_s
        self._late_s = max(self._timeout_s / 4, latency_s * _RISEN)
