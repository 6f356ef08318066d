"""One pass of live delivery: keeps the queue fed, watches the waiting, and ends cleanly."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import Any

from perf_dagster.engine.sending.backlog import Backlog, grouped
from perf_dagster.engine.sending.books import Books
from perf_dagster.engine.sending.brakes import Brakes
from perf_dagster.engine.sending.calls import Calls
from perf_dagster.engine.sending.commit import Committer
from perf_dagster.engine.sending.feed import Feed
from perf_dagster.engine.sending.lane import Lane
from perf_dagster.engine.sending.retries import Retries
from perf_dagster.engine.sending.work import Work
from perf_dagster.policy import PressureAction, decide_pressure
from perf_dagster.store.leases import Lease

TICK_S = 0.02
CHECK_IN_S = 0.25
# However few the slots, a queue this long is cheap, and keeps them busy while the next rows load.
SHORTEST_QUEUE = 128


class LivePass:
    def __init__(self, work: Work, lease: Lease, books: Books, feed: Feed, *, is_trial: bool = False) -> None:
        """A trial sends one request at a time, and ends with the first reply."""
        self._work = work
        self._lease = lease
        self._books = books
        self._feed = feed
        self._is_trial = is_trial
        self._backlog = Backlog(work.batch.provider.endpoint.format)
        self._retries = Retries(work, books, self._backlog)
        self._brakes = Brakes(work, books, lambda: self._backlog.has_unsent or not feed.exhausted)
        self._committer = Committer(work, lease, books, feed, self._brakes)
        self._calls = Calls(work, lease, books, self._backlog, self._retries, self._brakes, self._committer)
        self._calls.on_reply = self._first_reply
        self._lanes: list[Lane] = []
        self._ending = False
        self._answered_elsewhere: int | None = None

    async def run(self) -> None:
        work = self._work
        async with AsyncExitStack() as stack:
            for model in filter(None, (work.batch.model, work.definition.fallback_model)):
                route = await work.route(model, by_batch_api=False)
                concurrency = 1 if self._is_trial else work.batch.provider.max_concurrency
                self._lanes.append(await stack.enter_async_context(Lane(work, model, route, concurrency)))
            self._lanes[0].is_open = True
            committing = self._start(self._committer.run())
            loops = [self._start(self._keep_fed()), self._start(self._keep_in_touch())]
            dispatchers = [self._start(self._calls.dispatch(lane)) for lane in self._lanes]
            await asyncio.wait([self._start(self._supervise())])
            self._ending = True
            self._backlog.has_room.set()
            for dispatcher in dispatchers:
                dispatcher.cancel()
            await self._drain()
            if self._is_trial:
                self._retries.give_up_all()
            self._committer.close()
            loops[1].cancel()
            await asyncio.wait([committing, *loops, *dispatchers])

    def _start(self, loop: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A loop that fails stops the sending, and the calls in flight are still drained and stored."""

        def report(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._work.stop(error)

        task = asyncio.create_task(loop)
        task.add_done_callback(report)
        return task

    def _first_reply(self) -> None:
        self._calls.on_reply = None
        self._brakes.blame_refused_rows()
        if self._is_trial:
            self._ending = True
            for lane in self._lanes:
                lane.is_open = False

    async def _keep_fed(self) -> None:
        backlog, feed, slots = self._backlog, self._feed, self._lanes[0].slots
        format = self._work.batch.provider.endpoint.format
        while not feed.exhausted and not self._ending:
            limit = max(slots.limit, SHORTEST_QUEUE // format.max_rows)
            backlog.low_water = max(8, 2 * limit)
            pressure = decide_pressure(
                in_flight=slots.in_flight,
                limit=limit,
                waiting=len(backlog),
                oldest_wait_ms=0,
                wait_budget_ms=1,
            )
            if pressure.action is PressureAction.REJECT:
                backlog.has_room.clear()
                await backlog.has_room.wait()
                continue
            rows = await feed.more()
            backlog.add_rows(row for row in rows if not row.attempts)
            for call in grouped((row for row in rows if row.attempts), format):
                self._retries.add(call, None)
            if feed.blocked:
                await asyncio.sleep(CHECK_IN_S)

    async def _keep_in_touch(self) -> None:
        while True:
            wants_more = bool(self._backlog) or not (self._feed.exhausted or self._feed.blocked)
            for lane in self._lanes:
                if lane.is_open or lane.in_flight:
                    await lane.check_in(wants_more=wants_more and lane.is_open)
            await self._feed.release()
            if not wants_more and self._calls.allowance:
                await self._calls.allowance.give_back_spare()
            await self._notice_answers_elsewhere()
            await asyncio.sleep(CHECK_IN_S)

    async def _notice_answers_elsewhere(self) -> None:
        """Alone, a worker whose last rows always fail would take that for an outage."""
        lane, ledger = self._lanes[0], self._work.ledger
        if lane.outage.paused_at is None or not self._feed.exhausted or len(self._lanes) > 1:
            self._answered_elsewhere = None
            return
        job = await self._work.write(ledger.total)
        answered = job.new_replies - job.new_failures
        if self._answered_elsewhere is not None and answered > self._answered_elsewhere:
            lane.answered(time.monotonic(), time.monotonic())
        self._answered_elsewhere = answered

    async def _supervise(self) -> None:
        work, feed, calls = self._work, self._feed, self._calls
        while work.error is None and not self._lease.lost and not self._ending:
            self._watch_waiting()
            idle = not calls.in_flight and not self._backlog and (feed.exhausted or feed.blocked)
            if idle and (self._brakes.holds_rows or any(lane.outage.undecided for lane in self._lanes)):
                await self._decide_last_failures()
            elif idle and feed.exhausted and not self._retries:
                return
            elif not self._brakes.doubts_the_prompt or idle:
                await self._retries.release_due(pool_can_grow=not idle)
            if self._books.entry.finished:
                self._committer.commit()
            await asyncio.sleep(TICK_S)

    async def _decide_last_failures(self) -> None:
        self._brakes.blame_refused_rows()
        job = await self._work.write(self._work.ledger.total)
        for lane in self._lanes:
            others_succeeded = lane.answered_at > 0 or job.new_replies > 0
            lane.outage.nothing_else_to_send(time.monotonic(), others_succeeded=others_succeeded)
            self._calls.take_verdicts(lane)
            if not self._backlog:
                lane.refusing_since = None

    def _watch_waiting(self) -> None:
        """Degrade to the fallback, or stop, when the provider has refused everything for too long."""
        now = time.monotonic()
        primary, last = self._lanes[0], self._lanes[-1]
        action = self._pressure(primary.refused_for_s(now))
        if last is not primary:
            last.is_open = action is not PressureAction.QUEUE
            if last.refusing_since is None:
                action = PressureAction.DEGRADE if last.is_open else action
            else:
                action = self._pressure(min(primary.refused_for_s(now), now - last.answered_at))
        refusal = primary.refusal if primary.refused_for_s(now) > 1 else None
        self._work.activity = f"{primary.model} is refusing: {refusal.message}" if refusal else ""
        if action is not PressureAction.REJECT or primary.refusal is None:
            return
        if not (self._feed.exhausted and self._calls.give_up_on_throttled_rows(primary)):
            self._work.stop(
                f"The provider has refused everything for wait_budget={self._work.definition.wait_budget}. "
                f"The last refusal ({primary.refusal.cause}): {primary.refusal.message} "
                "Run again when it is back, or set a longer wait_budget or a fallback_model."
            )

    def _pressure(self, waited_s: float) -> PressureAction:
        """About the oldest row alone, with every slot as good as taken."""
        budget_ms = self._work.definition.wait_budget / timedelta(milliseconds=1)
        return decide_pressure(
            in_flight=1, limit=1, waiting=1, oldest_wait_ms=waited_s * 1000, wait_budget_ms=budget_ms
        ).action

    async def _drain(self) -> None:
        """A call that is dropped may still be billed, so it is worth waiting for."""
        calls, work = self._calls.in_flight.values(), self._work
        while calls and (work.abandon_at is None or time.monotonic() < work.abandon_at):
            await asyncio.wait(calls, timeout=10 * TICK_S)
        for call in calls:
            call.cancel()
        if calls:
            await asyncio.wait(calls)
