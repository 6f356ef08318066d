"""One pass of live delivery: keeps the queue fed, watches the waiting, and ends cleanly."""

import asyncio
import time
from collections import deque
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.sending.backlog import Backlog, take_call
from perf_dagster.engine.sending.client import ModelClient
from perf_dagster.engine.sending.control import Status, Timing, Writer
from perf_dagster.engine.sending.cost_cap import CostCap
from perf_dagster.engine.sending.dispatch import Dispatcher
from perf_dagster.engine.sending.early_stop import EarlyStop
from perf_dagster.engine.sending.failures import FailedCalls
from perf_dagster.engine.sending.feed import Feed
from perf_dagster.engine.sending.group_write import GroupWrite
from perf_dagster.engine.sending.history import History
from perf_dagster.engine.sending.pressure import Pressure
from perf_dagster.engine.sending.recorder import Recorder
from perf_dagster.engine.sending.retries import RetryQueue
from perf_dagster.engine.sending.rows import Row
from perf_dagster.policy.refusals import Refusals
from perf_dagster.records import Fault, Reply
from perf_dagster.store import RetryLedger
from perf_dagster.store.database import Database
from perf_dagster.store.leases import Lease
from perf_dagster.store.ledger import Ledger

# However few the slots, a queue this long is cheap, and keeps them busy while the next rows load.
SHORTEST_QUEUE = 128
# Embeddings come faster than a disk takes them, so all of those in flight may be in memory at once.
MOST_VECTORS_IN_FLIGHT = 6_144
FEWEST_CALLS_OF_VECTORS = 8


class LivePass:
    def __init__(
        self,
        bound: BoundDefinition,
        db: Database,
        feed: Feed,
        *,
        lease: Lease,
        ledger: Ledger,
        recorder: Recorder,
        history: History,
        early_stop: EarlyStop,
        writer: Writer,
        status: Status,
        timing: Timing,
    ) -> None:
        definition, cap_usd = bound.definition, bound.definition.max_cost_usd
        self._bound, self._db, self._feed = bound, db, feed
        self._lease, self._ledger, self._recorder = lease, ledger, recorder
        self._history, self._early_stop = history, early_stop
        self._writer, self._status, self._timing = writer, status, timing
        self._format = bound.provider.endpoint.format
        self._wait_budget = definition.wait_budget
        self._backlog = Backlog(bound)
        pool = RetryLedger(ledger, definition.retries)
        self._retries = RetryQueue(definition, pool, self._backlog, recorder, writer, timing)
        self._failed_calls = FailedCalls(recorder, self._backlog, self._retries, status, timing)
        self._cost_cap = None if cap_usd is None else CostCap(cap_usd, ledger, writer, status)
        self._writes = GroupWrite(self._write)
        self._dispatcher = Dispatcher(
            bound,
            backlog=self._backlog,
            cost_cap=self._cost_cap,
            recorder=recorder,
            retries=self._retries,
            failed_calls=self._failed_calls,
            writes=self._writes,
            lease=lease,
            status=status,
        )
        self._clients: list[ModelClient] = []  # the model's, then the fallback's
        self._pressure = Pressure(self._clients, definition.wait_budget)
        self._ending = False
        self._drained = asyncio.Event()
        self._answered_elsewhere: int | None = None

    async def run(self, *, is_trial: bool) -> None:
        """A trial sends one request at a time, and ends with the first reply."""
        bound = self._bound
        self._dispatcher.on_result = self._end_trial if is_trial else None
        async with AsyncExitStack() as stack:
            for model in filter(None, (bound.model, bound.definition.fallback_model)):
                route = await self._writer.run(self._recorder.route, model, by_batch_api=False)
                refusals: Refusals[Row] = Refusals(
                    workers=bound.definition.workers, tolerated_rate=self._early_stop.tolerated_rate
                )
                concurrency = 1 if is_trial else self._most_calls()
                client = ModelClient(bound, route, self._db, refusals, concurrency)
                self._clients.append(await stack.enter_async_context(client))
            self._clients[0].is_open = True
            writing, feeding = self._start(self._writes.run()), self._start(self._keep_fed())
            endless = [self._start(self._dispatcher.run(client)) for client in self._clients]
            checking_in = self._start(self._keep_in_touch())
            await asyncio.wait([self._start(self._supervise())])
            self._ending = True
            self._backlog.has_room.set()
            for task in endless:
                task.cancel()
            await self._drain()
            if is_trial:
                self._retries.give_up_all()
            self._writes.close()
            self._drained.set()
            await asyncio.wait([writing, feeding, checking_in, *endless])

    def _most_calls(self) -> int:
        most, rows = self._bound.provider.max_concurrency, self._format.max_rows
        return most if rows == 1 else min(most, max(FEWEST_CALLS_OF_VECTORS, MOST_VECTORS_IN_FLIGHT // rows))

    def _start(self, loop: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A loop that fails stops the sending, and the calls in flight are still drained and stored."""

        def report(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._status.stop(error)

        task = asyncio.create_task(loop)
        task.add_done_callback(report)
        return task

    def _end_trial(self, result: list[Reply] | Fault) -> None:
        # A deployment that takes only batches has passed as much of the trial as it can.
        if not isinstance(result, Fault) or result.cause == "batch_only":
            self._ending = self._dispatcher.is_paused = True

    def _has_unsent_rows(self) -> bool:
        return self._backlog.has_unsent or not self._feed.exhausted

    async def _write(self) -> None:
        results = self._recorder.take()
        await self._writer.run(self._recorder.save, results)
        # The whole job's counts are read only when our own look bad enough for them to matter.
        if self._early_stop.looks_bad(self._ledger.own, share=0.5) and self._has_unsent_rows():
            self._early_stop.check(await self._writer.run(self._ledger.job_total))
        self._feed.finish(results.finished)

    async def _keep_fed(self) -> None:
        backlog, feed, format, slots = self._backlog, self._feed, self._format, self._clients[0].slots
        while not feed.exhausted and not self._ending:
            limit = max(slots.limit, SHORTEST_QUEUE // self._bound.max_rows)
            backlog.low_water = max(8, 2 * limit)
            if not self._pressure.admits_rows(limit, len(backlog)):
                backlog.has_room.clear()
                await backlog.has_room.wait()
                continue
            rows = await feed.more()
            backlog.add_last(row for row in rows if not row.attempts)
            failed = deque(row for row in rows if row.attempts)
            while failed:
                self._retries.add(take_call(failed, format.max_rows, format.max_bytes), None)
            if feed.blocked:
                await asyncio.sleep(self._timing.check_in_s)

    async def _keep_in_touch(self) -> None:
        """It is never cancelled: a release that was cut short would leave its stripes claimed."""
        while not self._drained.is_set():
            wants_more = bool(self._backlog) or not (self._feed.exhausted or self._feed.blocked)
            if wants_more and self._bound.definition.workers > 1:
                # The share of the slots that we are about to take may be a stopped worker's.
                self._early_stop.check(await self._writer.run(self._ledger.total))
            for client in self._clients:
                if client.is_open or client.in_flight:
                    await client.check_in(wants_more=wants_more and client.is_open)
            await self._feed.release()
            if not wants_more and self._cost_cap:
                await self._cost_cap.give_back_spare()
            await self._notice_answers_elsewhere()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._drained.wait(), self._timing.check_in_s)

    async def _notice_answers_elsewhere(self) -> None:
        """Our last rows may all fail by their own fault. If other workers get answers, it is no outage."""
        client = self._clients[0]
        if client.outage.paused_at is None or not self._feed.exhausted or len(self._clients) > 1:
            self._answered_elsewhere = None
            return
        job = await self._writer.run(self._ledger.job_total)
        answered = job.new_replies - job.new_failures
        if self._answered_elsewhere is not None and answered > self._answered_elsewhere:
            client.responded(time.monotonic(), time.monotonic())
        self._answered_elsewhere = answered

    async def _supervise(self) -> None:
        feed, clients, failed_calls = self._feed, self._clients, self._failed_calls
        while self._status.error is None and not self._lease.lost and not self._ending:
            idle = not self._dispatcher.tasks and not self._backlog and (feed.exhausted or feed.blocked)
            for client in clients:
                failed_calls.follow_decisions(client)
            if undecided := [client for client in clients if self._is_stuck(client, idle=idle)]:
                await self._decide_failures(undecided, idle=idle)
            elif failed_calls.awaiting_recovery:
                failed_calls.retry_lost_calls(clients, is_idle=idle and not self._backlog)
            elif idle and feed.exhausted and not self._retries and not self._backlog:
                return
            await self._watch_waiting()
            # While the early stop may come, asking again would only add to the bill.
            if idle or not (self._early_stop.looks_bad(self._ledger.own) and self._has_unsent_rows()):
                await self._retries.release_due(pool_can_grow=not idle or bool(undecided))
            if self._recorder.has_finished_rows:
                self._writes.request()
            await asyncio.sleep(self._timing.tick_s)

    def _is_stuck(self, client: ModelClient, *, idle: bool) -> bool:
        """Whether it has failures whose fault no further call will show."""
        if idle:
            return client.refusals.undecided or client.outage.undecided
        return not client.in_flight and not client.refusals.may_send(0)

    async def _others_answered(self) -> tuple[bool, bool]:
        """In this job, by any worker; and ever."""
        job = await self._writer.run(self._ledger.job_total)
        return job.new_replies > job.new_failures, await asyncio.to_thread(self._history.has_answers)

    async def _decide_failures(self, clients: list[ModelClient], *, idle: bool) -> None:
        now, before = await self._others_answered()
        for client in clients:
            if idle and client.outage.undecided:
                others_succeeded = now or client.responded_at > 0
                client.outage.nothing_else_to_send(time.monotonic(), others_succeeded=others_succeeded)
            self._failed_calls.decide_refusals(client, answered_now=now, answered_before=before)
            if idle and not self._backlog:
                client.unavailable_since = None

    async def _watch_waiting(self) -> None:
        """Degrade to the fallback, or stop, when the provider has been unavailable for too long."""
        primary, fault = self._clients[0], self._clients[0].last_fault
        is_unavailable = primary.unavailable_for_s(time.monotonic()) > 1
        self._status.activity = (
            f"{primary.route.model} is refusing: {fault.message}" if fault and is_unavailable else ""
        )
        for fallback in self._clients[1:]:
            fallback.is_open = self._pressure.needs_fallback()
        is_spent = self._pressure.has_spent_wait_budget()
        self._dispatcher.is_paused = is_spent or self._ending
        if not is_spent or fault is None or self._dispatcher.tasks:
            return
        if self._feed.exhausted:
            if not self._backlog:
                return  # the last failures have yet to be decided
            if self._failed_calls.blame_last_rows(fault, others_answered=any(await self._others_answered())):
                primary.unavailable_since = None
                return
        self._status.stop(
            f"The provider has refused everything for wait_budget={self._wait_budget}. "
            f"The last refusal ({fault.cause}): {fault.message} "
            "Run again when it is back, or set a longer wait_budget or a fallback_model."
        )

    async def _drain(self) -> None:
        """A call that is dropped may still be billed, so it is worth waiting for."""
        calls, status = self._dispatcher.tasks.values(), self._status
        while calls and (status.abandon_at is None or time.monotonic() < status.abandon_at):
            await asyncio.wait(calls, timeout=10 * self._timing.tick_s)
        for call in calls:
            call.cancel()
        if calls:
            await asyncio.wait(calls)
