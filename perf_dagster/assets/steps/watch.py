"""Waits for the engine on Dagster's thread: reports progress, and passes on a request to stop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import dagster as dg

from perf_dagster.engine.sending.step import DRAIN_S, Progress, Step

STATUS_EVERY_S = 2.0
FIRST_REPORT_S = 5.0
LONGEST_REPORT_GAP_S = 60.0

_CANCELLED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)


def run_to_end(context: dg.AssetExecutionContext, step: Step) -> None:
    """Whatever interrupts it, this returns only once the step has ended. See `step.error` then."""
    reporter = _Reporter(context, step)
    with _sigterm_as_interrupt():
        step.start()
        while True:
            try:
                while not step.wait(STATUS_EVERY_S):
                    reporter.report_if_due()
                    if step.error is None and _is_cancelled(context):
                        raise dg.DagsterExecutionInterruptedError
                break
            except (dg.DagsterExecutionInterruptedError, KeyboardInterrupt) as interrupt:
                step.interrupt(interrupt)
                context.log.warning(
                    f"Stopping. Calls in flight have up to {DRAIN_S:.0f} s to finish and be stored."
                )
    reporter.report()


def _is_cancelled(context: dg.AssetExecutionContext) -> bool:
    """Terminate sends no signal to a step on Celery."""
    try:
        run = context.instance.get_run_by_id(context.run.run_id)
    except Exception:  # Dagster's own database being away is no reason to drop paid calls
        return False
    return run is not None and run.status in _CANCELLED


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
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


class _Reporter:
    def __init__(self, context: dg.AssetExecutionContext, step: Step) -> None:
        self._context = context
        self._step = step
        self._started_at = self._reported_at = time.monotonic()
        self._sent = 0

    def report_if_due(self) -> None:
        now = time.monotonic()
        gap_s = min(LONGEST_REPORT_GAP_S, max(FIRST_REPORT_S, (now - self._started_at) / 10))
        if now - self._reported_at >= gap_s:
            self.report()

    def report(self) -> None:
        now, progress = time.monotonic(), self._step.progress()
        rate = max(0, progress.sent - self._sent) / max(now - self._reported_at, 1e-3)
        self._reported_at, self._sent = now, progress.sent
        if progress.total:
            self._context.log.info(describe(progress, rate))


def describe(progress: Progress, rate: float) -> str:
    parts = [f"{progress.done:,} of {progress.total:,} rows done ({progress.done / progress.total:.0%})"]
    if progress.failed:
        parts.append(f"{progress.failed:,} failed")
    parts.append(f"{rate:,.1f} rows a second")
    parts.append("cost unknown" if progress.spent_usd is None else f"${progress.spent_usd:,.4f} spent")
    if rate and progress.done < progress.total:
        parts.append(f"about {timedelta(seconds=round((progress.total - progress.done) / rate))} left")
    return "; ".join([", ".join(parts), *filter(None, [progress.activity])])
