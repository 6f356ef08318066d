"""Puts a live pass's queue and waiting times to `decide_pressure`."""

import time
from collections.abc import Sequence
from datetime import timedelta

from perf_dagster.engine.sending.client import ModelClient
from perf_dagster.policy import PressureAction, decide_pressure


class Pressure:
    """Only time in which a model is unavailable counts as waiting: one that is merely slow sheds nothing."""

    def __init__(self, clients: Sequence[ModelClient], wait_budget: timedelta) -> None:
        """The first client is the model's, and the last its fallback's if there is one."""
        self._clients = clients
        self._budget_ms = wait_budget / timedelta(milliseconds=1)

    def admits_rows(self, limit: int, waiting: int) -> bool:
        in_flight = self._clients[0].slots.in_flight
        return self._decide(in_flight, limit, waiting, self._waited_s()) is not PressureAction.REJECT

    def needs_fallback(self) -> bool:
        waited_s = self._clients[0].unavailable_for_s(time.monotonic())
        return self._for_oldest_row(waited_s) in (PressureAction.DEGRADE, PressureAction.REJECT)

    def has_spent_wait_budget(self) -> bool:
        return self._for_oldest_row(self._waited_s()) is PressureAction.REJECT

    def _waited_s(self) -> float:
        """How long the oldest row has waited for any model."""
        now, primary, last = time.monotonic(), self._clients[0], self._clients[-1]
        if last.unavailable_since is None:
            return 0.0
        return min(primary.unavailable_for_s(now), now - last.responded_at)

    def _for_oldest_row(self, waited_s: float) -> PressureAction:
        """No row is ahead of it, and a model that is unavailable has no free slot."""
        limit = self._clients[0].slots.limit
        return self._decide(limit, limit, 1, waited_s)

    def _decide(self, in_flight: int, limit: int, waiting: int, waited_s: float) -> PressureAction:
        return decide_pressure(
            in_flight=in_flight,
            limit=limit,
            waiting=waiting,
            oldest_wait_ms=1000 * waited_s,
            wait_budget_ms=self._budget_ms,
        ).action
