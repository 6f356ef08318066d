"""The bounded queue of rows that are waiting for a slot."""

import asyncio
from collections import deque
from collections.abc import Iterable
from itertools import chain

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.sending.rows import Call, Row


class Backlog:
    def __init__(self, bound: BoundDefinition) -> None:
        self.has_calls = asyncio.Event()
        self.has_room = asyncio.Event()
        self.low_water = 0
        self._max_rows = bound.max_rows
        self._max_bytes = bound.provider.endpoint.format.max_bytes
        self._packer = bound.packer
        self._unsent: deque[Row] = deque()  # put into calls as they are taken, at the size that works by then
        self._again: deque[Call] = deque()

    def __len__(self) -> int:
        """In calls of the largest size."""
        return len(self._again) - len(self._unsent) // -self._max_rows

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def rows(self) -> list[Row]:
        return [*chain.from_iterable(self._again), *self._unsent]

    def clear(self) -> None:
        self._again.clear()
        self._unsent.clear()

    def add_last(self, rows: Iterable[Row]) -> None:
        self._unsent += rows
        self.has_calls.set()

    def add_first(self, rows: Call) -> None:
        """They may share their next call with other rows."""
        self._unsent.extendleft(reversed(rows))
        self.has_calls.set()

    def add_next(self, call: Call) -> None:
        self._again.append(call)
        self.has_calls.set()

    def take(self, most_rows: int, *, for_probe: bool) -> Call:
        """A probe should be a row with no history, so that its failure says something."""
        if len(self) <= self.low_water:
            self.has_room.set()
        if self._again and not (for_probe and self._unsent):
            call = self._again.popleft()
            if not self._packer and len(call) > most_rows:  # the server has turned out to take fewer
                self._again.appendleft(call[most_rows:])
                return call[:most_rows]
            return call
        if self._packer:
            return self._packer.take(self._unsent)
        return take_call(self._unsent, most_rows, self._max_bytes)


def take_call(rows: deque[Row], most_rows: int, most_bytes: int) -> Call:
    call = [rows.popleft()]
    if most_rows > 1:
        size = len(call[0].prompt)
        while rows and len(call) < most_rows and (size := size + len(rows[0].prompt)) <= most_bytes:
            call.append(rows.popleft())
    return call


def halves(call: Call) -> tuple[Call, Call]:
    return call[: len(call) // 2], call[len(call) // 2 :]
