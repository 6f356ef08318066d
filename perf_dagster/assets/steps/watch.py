"""Follows the sending from Dagster's thread: logs its progress, and passes on a request to stop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import dagster as dg

from perf_dagster.engine.rounds import STOPPING
from perf_dagster.engine.sending.step import Progress
from perf_dagster.results.amounts import dollars

STATUS_EVERY_S = 2.0
FIRST_REPORT_S = 5.0
LONGEST_REPORT_GAP_S = 60.0

_CANCELLED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)


class Watcher:
    def __init__(self, context: dg.AssetExecutionContext, *, show_activity: bool) -> None:
        self._context = context
        self._show_activity = show_activity  # it quotes the provider, which may quote a row
        self._started_at = self._reported_at = self._checked_at = time.monotonic()
        self._progress: Progress | None = None
        self._sent = 0
        self._is_stopping = False

    def on_progress(self, progress: Progress) -> None:
        self._progress, now = progress, time.monotonic()
        if progress.activity == STOPPING and not self._is_stopping:
            self._is_stopping = True
            self._context.log.warning(STOPPING)
        gap_s = min(LONGEST_REPORT_GAP_S, max(FIRST_REPORT_S, (now - self._started_at) / 10))
        if now - self._reported_at >= gap_s:
            self.report()
        if now - self._checked_at >= STATUS_EVERY_S and not self._is_stopping:
            self._checked_at = now
            if self._is_cancelled():
                raise dg.DagsterExecutionInterruptedError

    def report(self) -> None:
        now, progress = time.monotonic(), self._progress
        if progress is not None and progress.total:
            rate = max(0, progress.sent - self._sent) / max(now - self._reported_at, 1e-3)
            self._reported_at, self._sent = now, progress.sent
            activity = progress.activity if self._show_activity else ""
            self._context.log.info("; ".join(filter(None, [_describe(progress, rate), activity])))

    def _is_cancelled(self) -> bool:
        """Terminate sends no signal to a step on Celery."""
        try:
            run = self._context.instance.get_run_by_id(self._context.run.run_id)
        except Exception:  # Dagster's own database being away is no reason to drop paid calls
            return False
        return run is not None and run.status in _CANCELLED


def _describe(progress: Progress, rate: float) -> str:
    parts = [f"{progress.done:,} of {progress.total:,} rows done ({progress.done / progress.total:.0%})"]
    if progress.failed:
        parts.append(f"{progress.failed:,} failed")
    parts.append(f"{rate:,.1f} rows a second")
    parts.append("cost unknown" if progress.spent_usd is None else f"{dollars(progress.spent_usd)} spent")
    if rate and progress.done < progress.total:
        parts.append(f"about {timedelta(seconds=round((progress.total - progress.done) / rate))} left")
    return ", ".join(parts)


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Dagster's own launchers do this already; a script that calls `materialize` does not."""

    def interrupt(*_: object) -> None:
        raise dg.DagsterExecutionInterruptedError

    on_main_thread = threading.current_thread() is threading.main_thread()
    ours = on_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
