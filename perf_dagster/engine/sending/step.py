"""Runs some buckets of a plan to their end, on a thread of its own."""

import asyncio
import math
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from perf_dagster.engine.batch import Batch
from perf_dagster.engine.sending.batch_api.delivery import ProviderBatches
from perf_dagster.engine.sending.books import Books
from perf_dagster.engine.sending.feed import Feed
from perf_dagster.engine.sending.live import LivePass
from perf_dagster.engine.sending.work import Work
from perf_dagster.store.leases import Lease
from perf_dagster.store.plans import Plan
from perf_dagster.store.submissions import LeaseLostError

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

# Under the 180 s after which Dagster's run monitoring gives up on a run that is being cancelled.
DRAIN_S = 150.0
KEEP_PLAN_EVERY_S = 60.0


@dataclass(frozen=True)
class Progress:
    sent: int
    done: int  # those, and the rows that turned out to need no sending
    total: int
    failed: int
    spent_usd: float | None
    activity: str


class Step:
    """The event loop never runs on the main thread: there, uvloop would swallow Dagster's interrupt."""

    def __init__(self, batch: Batch, plan: Plan, job: str, buckets: Iterable[int]) -> None:
        self._work = Work(batch, plan, job, frozenset(buckets))
        self._books = Books(self._work, self._work.ledger, job)
        self._feed: Feed | None = None
        self._ended = threading.Event()
        self._usual_patience_s = batch.store.db.patience_s

    @property
    def error(self) -> BaseException | None:
        return self._work.error

    def start(self) -> None:
        # Paid replies are in hand, so the store is waited for as long as it takes.
        self._work.batch.store.db.patience_s = math.inf
        threading.Thread(target=self._run, name="perf-dagster-step", daemon=True).start()

    def wait(self, timeout_s: float) -> bool:
        work = self._work
        if work.abandon_at is not None and time.monotonic() > work.abandon_at:
            work.batch.store.db.patience_s = 5
        return self._ended.wait(timeout_s)

    def interrupt(self, error: BaseException) -> None:
        """Send nothing more, and give the calls in flight a while to finish."""
        self._work.abandon_at = self._work.abandon_at or time.monotonic() + DRAIN_S
        self._work.stop(error)

    def finished_buckets(self) -> set[int]:
        return set() if self._feed is None else set(self._work.buckets) - self._feed.unfinished_buckets()

    def progress(self) -> Progress:
        feed, tally = self._feed, self._work.ledger.own
        return Progress(
            sent=feed.finished if feed else 0,
            done=feed.skipped + feed.finished if feed else 0,
            total=feed.rows if feed else 0,
            failed=sum(bucket.failures for bucket in list(self._books.by_bucket.values())),
            spent_usd=None if tally.unpriced else tally.spent_usd,
            activity=self._work.activity,
        )

    def _run(self) -> None:
        work = self._work
        try:
            with asyncio.Runner(loop_factory=new_event_loop) as runner:
                runner.run(self._run_under_leases())
            work.batch.store.db.write(self._books.save_totals)
            work.contents.copy_to_duplicates()
            work.batch.plans.keep_using(work.job, work.plan)
        except BaseException as error:
            work.stop(error)
        finally:
            work.close()
            work.batch.store.db.patience_s = self._usual_patience_s
            self._ended.set()

    async def _run_under_leases(self) -> None:
        """Whoever took over from us may have done any of our rows, so a lost lease means starting over."""
        work = self._work
        keeping = asyncio.create_task(self._keep_plan())
        while work.error is None:
            with Lease(work.batch.store.db) as lease, suppress(LeaseLostError):
                work.ledger.owner = lease.owner
                await self._run_passes(lease)
                if not lease.lost:
                    break
        keeping.cancel()

    async def _keep_plan(self) -> None:
        while True:
            await asyncio.sleep(KEEP_PLAN_EVERY_S)
            await asyncio.to_thread(self._work.batch.plans.keep_using, self._work.job, self._work.plan)

    async def _run_passes(self, lease: Lease) -> None:
        """Each pass sends what it can. Another follows whenever a provider batch gives rows back."""
        work, batch = self._work, self._work.batch
        # One live request finds a bad parameter at once, where a provider's batch would take hours.
        if batch.by_batch_api and not work.ledger.total().first_attempts:
            await self._live_pass(lease, is_trial=True)
        async with ProviderBatches(work, lease, self._books) as provider_batches:
            while work.error is None and not lease.lost:
                if batch.by_batch_api:
                    feed = self._feed = Feed(work, lease)
                    await provider_batches.submit(feed)
                else:
                    feed = await self._live_pass(lease, is_trial=False)
                if not await provider_batches.wait(feed.awaited):
                    return

    async def _live_pass(self, lease: Lease, *, is_trial: bool) -> Feed:
        feed = self._feed = Feed(self._work, lease)
        if not feed.exhausted:
            await LivePass(self._work, lease, self._books, feed, is_trial=is_trial).run()
            await feed.release(everything=True)
        return feed
