"""How many calls may be in flight, judged by latency alone.

A server that queues in silence shows only in replies that slow down as calls are added. So when they
have slowed, and pass a quarter of the timeout, the window is halved. If they are no quicker for it, the
provider is merely slow: that latency becomes the baseline, and the window grows back.
"""

import math
from collections import deque

FIRST_SIZE = 4
_RISEN = 2.0  # times the baseline
_FALLEN = 0.75  # of the peak


class Window:
    def __init__(self, timeout_s: float) -> None:
        self.size: float = FIRST_SIZE
        self.ceiling = FIRST_SIZE
        self.latency_s = 0.0  # a moving mean; 0 until the first reply
        self._timeout_s = timeout_s
        self._recent_s: deque[float] = deque(maxlen=200)
        self._baseline_s = math.inf
        self._replied_at = self._halved_at = -math.inf
        self._server_queues = False
        self._replies_to_verdict = 0  # on whether the last halving helped
        self._peak_s = 0.0

    def p95_s(self) -> float:
        return sorted(self._recent_s)[len(self._recent_s) * 95 // 100]

    def limit_to(self, ceiling: int) -> None:
        self.ceiling = ceiling
        self.size = min(self.size, ceiling)

    def open(self, fraction: float) -> None:
        """Skip the slow start, as far as a server that works on one call at a time could answer in time."""
        if self._halved_at == -math.inf:
            safe = fraction * self._timeout_s / 2 / self.latency_s
            self.size = min(self.ceiling, max(self.size, safe))

    def replied(self, now: float, latency_s: float) -> None:
        self._replied_at = now
        self._recent_s.append(latency_s)
        mean_s = self.latency_s or latency_s
        self.latency_s = mean_s = mean_s + (latency_s - mean_s) / (2 + self.size / 4)
        if mean_s < self._baseline_s:
            self._baseline_s = mean_s

        if self._replies_to_verdict:
            self._await_verdict()
        elif mean_s * 4 > self._timeout_s and self._has_risen():
            self._halve(now)
        elif self.size < self.ceiling:
            near_queueing = self._server_queues and mean_s * 8 > self._timeout_s
            self.size = min(self.ceiling, self.size + (0.5 / self.size if near_queueing else 1))

    def timed_out(self, now: float, sent_at: float) -> None:
        """A call that hangs while others are answered says nothing about the load."""
        stalled = now - self._replied_at > self._timeout_s / 2
        if stalled and sent_at >= self._halved_at:
            self._halve(now)

    def _has_risen(self) -> bool:
        return self.latency_s > min(self._baseline_s * _RISEN, (self._baseline_s + self._timeout_s) / 2)

    def _halve(self, now: float) -> None:
        # The calls already out must return, and then a window of new ones.
        self._replies_to_verdict = int(self.size * 1.5) + 4
        self._peak_s = self.latency_s
        self._halved_at = now
        self.size = max(1, self.size / 2)

    def _await_verdict(self) -> None:
        self._peak_s = max(self._peak_s, self.latency_s)
        self._replies_to_verdict -= 1
        if self._replies_to_verdict == 0:
            self._server_queues = self.latency_s < self._peak_s * _FALLEN
            if not self._server_queues:
                self._baseline_s = self.latency_s
