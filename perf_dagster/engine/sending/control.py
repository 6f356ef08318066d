"""What runs a step's parts together: their timing, the one way to stop, and the one writing thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from perf_dagster.records import BatchError

KEPT = "Every answer so far is stored, and the next run goes on from there."


@dataclass(frozen=True, kw_only=True)
class Timing:
    tick_s: float = 0.02  # between looks at whatever has no event to wait for
    check_in_s: float = 0.25  # between looks at the other senders and their claims
    first_backoff_s: float = 0.25
    longest_backoff_s: float = 8.0
    quota_period_s: float = 65.0  # a quota that is counted by the minute has come back after this
    listing_lag_s: float = 300.0  # a provider batch that is not listed after this was never created


class StoppedError(BatchError):
    """The job stopped before every row had an outcome."""


@dataclass
class Status:
    error: BaseException | None = None
    abandon_at: float | None = None  # when to stop waiting for calls in flight
    activity: str = ""  # what the step is waiting for, in words for the log

    def stop(self, error: BaseException | str) -> None:
        """Send nothing more. The first reason is the one that is reported."""
        self.error = self.error or (StoppedError(f"{error} {KEPT}") if isinstance(error, str) else error)


class Writer(ThreadPoolExecutor):
    """A single thread, so that a ledger's totals reach the store in order."""

    def __init__(self) -> None:
        super().__init__(1, "perf-dagster-writer")

    def run[**P, T](self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self, partial(function, *args, **kwargs))
