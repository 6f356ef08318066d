"""Whatever has come in while one write was under way goes into the next."""

import asyncio
from collections.abc import Awaitable, Callable

# A transaction costs as much as dozens of the replies in it, so it pays to let a few more arrive.
LINGER_S = 0.003
WORTH_A_WRITE = 24


class GroupWrite:
    def __init__(self, write: Callable[[], Awaitable[None]]) -> None:
        """`write` must take what there is to write before it first waits."""
        self._write = write
        self._waiting: list[Callable[[], None]] = []
        self._due = asyncio.Event()
        self._closing = False

    def request(self, then: Callable[[], None] | None = None) -> None:
        if then is not None:
            self._waiting.append(then)
        self._due.set()

    def close(self) -> None:
        """Make `run` end, after one last write."""
        self._closing = True
        self._due.set()

    async def run(self) -> None:
        is_last = False
        while not is_last:
            await self._due.wait()
            if len(self._waiting) < WORTH_A_WRITE:
                await asyncio.sleep(LINGER_S)
            self._due.clear()
            is_last = self._closing
            waiting, self._waiting = self._waiting, []
            await self._write()
            for then in waiting:
                then()
