"""How many rows a server takes in one request, found by bisection when it refuses some."""

from collections.abc import Iterable

# A failure may have had another cause than its size, so the limit is tried again, ever more rarely.
FIRST_RECHECK = 100


class CallSize:
    def __init__(self, most: int) -> None:
        self._most = most
        self._accepted = 0  # the largest size that has succeeded
        self._refused = most + 1  # the smallest above it that has failed
        self._successes = 0
        self._recheck_at = FIRST_RECHECK

    def next(self, in_flight: Iterable[int]) -> int:
        """Once a size has failed, only one call at a time is larger than is known to work."""
        if self._refused > self._most:
            return self._most
        known = max(1, self._accepted)
        if any(size > known for size in in_flight):
            return known
        if self._refused - known > 1:
            return (known + self._refused) // 2
        if self._successes >= self._recheck_at:
            self._recheck_at = 10 * self._successes + FIRST_RECHECK
            return self._refused
        return known

    def succeeded(self, size: int) -> None:
        self._successes += 1
        if size > self._accepted:
            self._accepted = size
            if size >= self._refused:
                self._refused = self._most + 1

    def explains_failure(self, size: int) -> bool:
        """True if a call of this size may simply have been too large. Later calls are then smaller."""
        if not max(1, self._accepted) < size <= self._most:  # a pack is larger, and is halved instead
            return False
        self._refused = min(self._refused, size)
        return True

    def doubt(self) -> None:
        """A row has failed by itself, so it may be what made a larger call fail."""
        self._recheck_at = 0
