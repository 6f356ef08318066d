"""Failed calls wait here, holding no slot, for their backoff and for a retry from the job's pool."""

import heapq
import itertools
import random
import time

from perf_dagster.engine.sending.backlog import Backlog, halves
from perf_dagster.engine.sending.books import Books
from perf_dagster.engine.sending.work import Call, Work
from perf_dagster.records import Fault, Outcome, Problem

FIRST_BACKOFF_S = 0.25
LONGEST_BACKOFF_S = 8.0

_Waiting = tuple[float, int, Call, Fault | Problem | None]  # when it is due, a tie-break, what, and why


class Retries:
    def __init__(self, work: Work, books: Books, backlog: Backlog) -> None:
        self._work = work
        self._books = books
        self._backlog = backlog
        self._budget = work.definition.retries
        self._waiting: list[_Waiting] = []
        self._order = itertools.count()

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, call: Call, why: Fault | Problem | None) -> None:
        """`why` is None for a call whose failure is already in the store."""
        attempts = call[0].attempts
        if _is_suspect(call):
            self._wait(call, why, FIRST_BACKOFF_S)
        elif attempts >= self._budget.max_attempts:
            self._give_up(call, why)
        elif isinstance(why, Fault):
            backoff = min(LONGEST_BACKOFF_S, FIRST_BACKOFF_S * 2.0**attempts) * random.uniform(0.5, 1)
            asked = min(why.retry_after_s or 0, self._work.definition.wait_budget.total_seconds())
            self._wait(call, why, max(backoff, asked))
        else:
            self._wait(call, why, 0)

    async def release_due(self, *, pool_can_grow: bool) -> None:
        ledger = self._work.ledger
        now = time.monotonic()
        if not self._waiting or self._waiting[0][0] > now:
            return
        due: list[_Waiting] = []
        # No more than the queue takes, so that retries are not drawn long before they are sent.
        while self._waiting and self._waiting[0][0] <= now and len(due) < self._backlog.low_water:
            due.append(heapq.heappop(self._waiting))
        granted = await self._work.write(ledger.take_retries, len(due), self._budget)
        for _, _, call, _ in due[:granted]:
            for part in halves(call) if _is_suspect(call) else [call]:
                self._backlog.add_next(part)
        for entry in due[granted:]:
            heapq.heappush(self._waiting, entry)
        if not granted and not pool_can_grow:
            self.give_up_all()

    def give_up_all(self) -> None:
        """Their failures go to the store, where a later pass of this job can take them up."""
        for _, _, call, why in self._waiting:
            self._give_up(call, why)
        self._waiting.clear()

    def _wait(self, call: Call, why: Fault | Problem | None, seconds: float) -> None:
        if len(self._waiting) + self._work.ledger.own.retries >= self._budget.max_retries:
            self._give_up(call, why)  # the pool can never reach it
        else:
            heapq.heappush(self._waiting, (time.monotonic() + seconds, next(self._order), call, why))

    def _give_up(self, call: Call, why: Fault | Problem | None) -> None:
        for row in call:
            if why is None:
                self._books.entry.finished.append(row)
            else:
                self._books.fail(
                    row, Outcome.RETRYABLE if isinstance(why, Fault) else Outcome.QUARANTINED, why
                )


def _is_suspect(call: Call) -> bool:
    """One row may be failing the whole request, so its retry goes in two halves."""
    return len(call) > 1 and call[0].attempts > 1
