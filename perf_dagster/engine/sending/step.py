"""Runs some buckets of a plan to their end, on a thread of its own."""

import asyncio
import math
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.sending.batch_api.delivery import BatchApi
from perf_dagster.engine.sending.control import Status, Timing, Writer
from perf_dagster.engine.sending.early_stop import EarlyStop
from perf_dagster.engine.sending.feed import Feed
from perf_dagster.engine.sending.history import History
from perf_dagster.engine.sending.live import LivePass
from perf_dagster.engine.sending.recorder import Recorder
from perf_dagster.store import IdempotencyStore, StoredBatch
from perf_dagster.store.leases import Lease
from perf_dagster.store.ledger import Tally
from perf_dagster.store.plan_contents import PlanContents
from perf_dagster.store.submissions import LeaseLostError

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

# Under the 180 s after which Dagster's run monitoring gives up on a run that is being cancelled.
DRAIN_S = 150.0
LAST_WRITE_S = 5.0
TIMING = Timing()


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

    def __init__(
        self,
        bound: BoundDefinition,
        stored: StoredBatch,
        contents: PlanContents,
        *,
        job: str,
        period: str,
        buckets: Iterable[int],
        timing: Timing | None = None,
        trial_after: Tally | None = None,
    ) -> None:
        self._bound = bound
        self._stored = stored.with_timeout(self._store_timeout_s)
        self._contents = PlanContents(self._stored.db, stored.id, contents.id)
        self._job = job
        self._period = period
        self._buckets = frozenset(buckets)
        self._timing = timing or TIMING
        self._status = Status()
        self._early_stop = EarlyStop(
            bound.definition.commit, self._status, trial_after, bound.second is not None
        )
        self._ledger = self._stored.ledger(job, period)
        self._ledgers = [self._ledger]  # with those of the provider batches that this step collects
        self._feed: Feed | None = None
        self._ended = threading.Event()

    @property
    def error(self) -> BaseException | None:
        return self._status.error

    def start(self) -> None:
        threading.Thread(target=self._run, name="perf-dagster-step", daemon=True).start()

    def wait(self, timeout_s: float) -> bool:
        return self._ended.wait(timeout_s)

    def interrupt(self, error: BaseException) -> None:
        """Send nothing more, and give the calls in flight a while to finish."""
        self._status.abandon_at = self._status.abandon_at or time.monotonic() + DRAIN_S
        self._status.stop(error)

    def finished_buckets(self) -> set[int]:
        return set() if self._feed is None else set(self._buckets) - self._feed.unfinished_buckets()

    def progress(self) -> Progress:
        feed, tallies = self._feed, [ledger.own for ledger in self._ledgers]
        return Progress(
            sent=feed.finished if feed else 0,
            done=feed.skipped + feed.finished if feed else 0,
            total=feed.rows if feed else 0,
            failed=sum(ledger.own_failures for ledger in self._ledgers),
            spent_usd=None if any(t.unpriced for t in tallies) else sum(t.spent_usd for t in tallies),
            activity=self._status.activity,
        )

    def _store_timeout_s(self) -> float:
        """Paid replies may be in hand, so the store is waited for until the step is abandoned."""
        return LAST_WRITE_S if time.monotonic() > (self._status.abandon_at or math.inf) else math.inf

    def _run(self) -> None:
        try:
            with Writer() as writer, asyncio.Runner(loop_factory=new_event_loop) as runner:
                # Whoever took over may have done any of our rows, so a lost lease means starting over.
                while self._status.error is None:
                    with Lease(self._stored.db) as lease, suppress(LeaseLostError):
                        self._ledger.owner = lease.owner
                        runner.run(self._run_passes(lease, writer))
                        if not lease.lost:
                            break
            self._ledger.settle()
            self._contents.copy_to_duplicates()
        except BaseException as error:
            self._status.stop(error)
        finally:
            self._ended.set()

    async def _run_passes(self, lease: Lease, writer: Writer) -> None:
        """Each pass sends what it can. Another follows whenever a provider batch gives rows back."""
        bound, stored, ledger, early_stop = self._bound, self._stored, self._ledger, self._early_stop
        store = IdempotencyStore(stored.db, stored.id, lease=lease)
        history = History(bound, stored.answers, self._job)
        recorder_for = partial(
            Recorder, bound, stored, store, history=history, early_stop=early_stop, job=self._job
        )
        recorder = recorder_for(ledger)

        def new_feed() -> Feed:
            self._feed = Feed(bound, self._contents, self._buckets, store, stored.submissions, history)
            return self._feed

        async def send_live(feed: Feed, *, is_trial: bool) -> None:
            if not feed.exhausted:
                await LivePass(
                    bound,
                    stored.db,
                    feed,
                    lease=lease,
                    ledger=ledger,
                    recorder=recorder,
                    history=history,
                    early_stop=early_stop,
                    writer=writer,
                    status=self._status,
                    timing=self._timing,
                ).run(is_trial=is_trial)
                await feed.release(everything=True)

        # One live request finds a bad parameter at once, where a provider's batch would take hours.
        if bound.by_batch_api and not ledger.job_total().first_attempts:
            await send_live(new_feed(), is_trial=True)
            await writer.run(ledger.settle)  # the trial took more of the cost cap than it used
        batch_api = BatchApi(
            bound,
            stored,
            job=self._job,
            period=self._period,
            lease=lease,
            recorder_for=recorder_for,
            on_collected=self._ledgers.append,
            early_stop=early_stop,
            writer=writer,
            status=self._status,
            timing=self._timing,
        )
        async with aclosing(batch_api):
            while self._status.error is None and not lease.lost:
                feed = new_feed()
                await (
                    batch_api.submit(feed, recorder)
                    if bound.by_batch_api
                    else send_live(feed, is_trial=False)
                )
                if not await batch_api.wait(feed.awaited):
                    return
