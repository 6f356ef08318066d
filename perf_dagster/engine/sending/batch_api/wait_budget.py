"""Waiting for a provider's batch has no limit. Being refused by its Batch API has: `wait_budget`."""

import asyncio
import time

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.sending.control import Status
from perf_dagster.records import Fault


def batch_refused(fault: Fault) -> str:
    return f"The provider refused the batch ({fault.cause}): {fault.message} No row is blamed."


class WaitBudget:
    def __init__(self, bound: BoundDefinition, status: Status, way_on: str) -> None:
        self._budget = bound.definition.wait_budget
        self._poll_interval_s = bound.provider.poll_interval_s
        self._status = status
        self._way_on = way_on
        self._refused_since: float | None = None

    @property
    def is_spent(self) -> bool:
        since = self._refused_since
        return since is not None and time.monotonic() - since >= self._budget.total_seconds()

    def refused(self, fault: Fault) -> None:
        self._status.activity = f"the Batch API is refusing: {fault.message}"
        if self.is_spent:
            self._status.stop(
                f"The Batch API has refused us for wait_budget={self._budget} ({fault.cause}): "
                f"{fault.message} {self._way_on}"
            )
        self._refused_since = self._refused_since or time.monotonic()

    def restore(self) -> None:
        self._refused_since = None

    async def sleep(self, asked_s: float | None = None) -> None:
        """For a poll interval or as long as the provider asked, or until the step stops."""
        until = time.monotonic() + max(min(asked_s or 0, self._budget.total_seconds()), self._poll_interval_s)
        while self._status.error is None and (left := until - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 0.1))
