"""Failed calls wait here, holding no slot, for their backoff and for a retry from the job's pool."""

import heapq
import itertools
import random
import time

from perf_dagster.engine.definition import BatchDefinition
from perf_dagster.engine.sending.backlog import Backlog, halves
from perf_dagster.engine.sending.control import Timing, Writer
from perf_dagster.engine.sending.recorder import Recorder
from perf_dagster.engine.sending.rows import Call
from perf_dagster.records import Fault, Problem
from perf_dagster.store import RetryLedger

type _Waiting = tuple[float, int, Call, Fault | Problem | None]  # when it is due, a tie-break, what, and why


class RetryQueue:
    def __init__(
        self,
        definition: BatchDefinition,
        pool: RetryLedger,
        backlog: Backlog,
        recorder: Recorder,
        writer: Writer,
        timing: Timing,
    ) -> None:
        self._max_attempts = definition.retries.max_attempts
        self._longest_wait_s = definition.wait_budget.total_seconds()
        self._pool = pool
        self._backlog = backlog
        self._recorder = recorder
        self._writer = writer
        self._timing = timing
        self._waiting: list[_Waiting] = []
        self._order = itertools.count()

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, call: Call, why: Fault | Problem | None) -> None:
        """`why` is None for a call whose failure is already in the store."""
        attempts, wait_s = call[0].attempts, 0.0
        if _is_suspect(call):
            wait_s = self._timing.first_backoff_s
        elif isinstance(why, Fault):
            backoff_s = min(self._timing.longest_backoff_s, self._timing.first_backoff_s * 2.0**attempts)
            wait_s = max(
                backoff_s * random.uniform(0.5, 1), min(why.retry_after_s or 0, self._longest_wait_s)
            )
        has_attempts = attempts < self._max_attempts or _is_suspect(call)
        if has_attempts and self._pool.may_ever_grant(len(self._waiting) + 1):
            heapq.heappush(self._waiting, (time.monotonic() + wait_s, next(self._order), call, why))
        else:
            self._give_up(call, why)

    async def release_due(self, *, pool_can_grow: bool) -> None:
        now = time.monotonic()
        due: list[_Waiting] = []
        # No more than the queue takes, so that retries are not drawn long before they are sent.
        while self._waiting and self._waiting[0][0] <= now and len(due) < self._backlog.low_water:
            due.append(heapq.heappop(self._waiting))
        if not due:
            return
        granted = await self._writer.run(self._pool.try_retries, len(due))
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

    def _give_up(self, call: Call, why: Fault | Problem | None) -> None:
        for row in call:
            self._recorder.give_up(row, why)


def _is_suspect(call: Call) -> bool:
    """One row may be failing the whole request, so its retry goes in two halves."""
    return len(call) > 1 and call[0].attempts > 1
