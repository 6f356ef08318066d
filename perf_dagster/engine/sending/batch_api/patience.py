"""Waiting for a provider's batch has no limit. Being refused by its Batch API has: `wait_budget`."""

import asyncio
import time

from perf_dagster.engine.sending.work import Work
from perf_dagster.records import Fault


class Patience:
    def __init__(self, work: Work, way_on: str) -> None:
        self._work = work
        self._way_on = way_on
        self._since: float | None = None

    def refused(self, fault: Fault) -> None:
        now, budget = time.monotonic(), self._work.definition.wait_budget
        self._since = self._since or now
        self._work.activity = f"the Batch API is refusing: {fault.message}"
        if now - self._since >= budget.total_seconds():
            self._work.stop(
                f"The Batch API has refused us for wait_budget={budget} ({fault.cause}): "
                f"{fault.message} {self._way_on}"
            )

    def restore(self) -> None:
        self._since = None


async def rest(work: Work, at_least_s: float | None = None) -> None:
    """For a poll interval, or until the step stops."""
    asked_s = min(at_least_s or 0, work.definition.wait_budget.total_seconds())
    until = time.monotonic() + max(asked_s, work.batch.provider.poll_interval_s)
    while work.error is None and (left := until - time.monotonic()) > 0:
        await asyncio.sleep(min(left, 0.1))
