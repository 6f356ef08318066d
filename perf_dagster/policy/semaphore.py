"""A first-in, first-out semaphore for asyncio whose limit can change while it is in use."""

import asyncio
from collections import OrderedDict

from perf_dagster.policy.arguments import whole_number


class Semaphore:
    """Bounds the calls in flight, not the waiters: admit work with `decide_pressure` first.

    A freed slot passes straight to the oldest waiter, so there is never a free slot beside a waiter
    for a newcomer to take.
    """

    __slots__ = ("_in_flight", "_limit", "_waiters")

    def __init__(self, limit: int) -> None:
        self._limit = whole_number("limit", limit, minimum=1)
        self._in_flight = 0
        # A queue that a cancelled waiter can leave in constant time.
        self._waiters: OrderedDict[asyncio.Future[None], None] = OrderedDict()

    @property
    def limit(self) -> int:
        return self._limit

    @property
    def in_flight(self) -> int:
        return self._in_flight

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def try_acquire(self) -> bool:
        if self._in_flight >= self._limit:
            return False
        self._in_flight += 1
        return True

    async def acquire(self) -> None:
        if self.try_acquire():
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiters[turn] = None
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._waiters.pop(turn, None)
            else:  # the slot arrived just before the cancellation
                self.release()
            raise

    def release(self) -> None:
        if self._in_flight == 0:
            raise ValueError("The semaphore was released more often than it was acquired.")
        self._in_flight -= 1
        self._admit_waiters()

    def resize(self, limit: int) -> None:
        """Change the limit. Holders above a lowered one keep their slots until they release them."""
        self._limit = whole_number("limit", limit, minimum=1)
        self._admit_waiters()

    def _admit_waiters(self) -> None:
        while self._waiters and self._in_flight < self._limit:
            turn, _ = self._waiters.popitem(last=False)
            if not turn.cancelled():
                self._in_flight += 1
                turn.set_result(None)
