"""The bounded queue of rows that are waiting for a slot."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

from perf_dagster.engine.sending.work import Call, Row
from perf_dagster.wire import WireFormat


class Backlog:
    def __init__(self, format: WireFormat) -> None:
        self.has_calls = asyncio.Event()
        self.has_room = asyncio.Event()
        self.low_water = 0
        self._format = format
        self._unsent: deque[Call] = deque()
        self._again: deque[Call] = deque()

    def __len__(self) -> int:
        return len(self._unsent) + len(self._again)

    def __iter__(self) -> Iterator[Call]:
        return chain(self._again, self._unsent)

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def add_rows(self, rows: Iterable[Row]) -> None:
        if self._format.max_rows == 1:
            self._unsent += ([row] for row in rows)
        else:
            self._unsent += grouped(rows, self._format)
        self.has_calls.set()

    def add_last(self, call: Call) -> None:
        self._unsent.append(call)
        self.has_calls.set()

    def add_next(self, call: Call) -> None:
        self._again.append(call)
        self.has_calls.set()

    def take(self, *, for_probe: bool) -> Call:
        """A probe should be a row with no history, so that its failure says something."""
        queue = self._unsent if not self._again or (for_probe and self._unsent) else self._again
        if len(self._unsent) + len(self._again) <= self.low_water:
            self.has_room.set()
        return queue.popleft()


def grouped(rows: Iterable[Row], format: WireFormat) -> list[Call]:
    calls: list[Call] = []
    size = 0
    for row in rows:
        size += len(row.prompt)
        if not calls or len(calls[-1]) >= format.max_rows or size > format.max_bytes:
            calls.append([])
            size = len(row.prompt)
        calls[-1].append(row)
    return calls


def halves(call: Call) -> tuple[Call, Call]:
    return call[: len(call) // 2], call[len(call) // 2 :]
