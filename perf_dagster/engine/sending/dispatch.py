"""The hot path: starts calls as slots come free, and records the replies."""

import asyncio
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.sending.backlog import Backlog
from perf_dagster.engine.sending.client import ModelClient
from perf_dagster.engine.sending.control import Status
from perf_dagster.engine.sending.cost_cap import NO_BOUND, CostCap, set_upper_bounds
from perf_dagster.engine.sending.failures import FailedCalls
from perf_dagster.engine.sending.group_write import GroupWrite
from perf_dagster.engine.sending.recorder import Recorder
from perf_dagster.engine.sending.retries import RetryQueue
from perf_dagster.engine.sending.rows import Call, Route
from perf_dagster.policy.row_state import OUTAGE_WITNESSES, RowEvent
from perf_dagster.records import Fault, Reply, Usage
from perf_dagster.store.leases import Lease
from perf_dagster.wire import Caller

RECHECK_S = 0.02


class Dispatcher:
    def __init__(
        self,
        bound: BoundDefinition,
        *,
        backlog: Backlog,
        cost_cap: CostCap | None,
        recorder: Recorder,
        retries: RetryQueue,
        failed_calls: FailedCalls,
        writes: GroupWrite,
        lease: Lease,
        status: Status,
    ) -> None:
        self.tasks: dict[bytes, asyncio.Task[None]] = {}  # the calls in flight, by their first rows
        self.is_paused = False
        self.on_result: Callable[[list[Reply] | Fault], None] | None = None
        self._backlog = backlog
        self._cost_cap = cost_cap
        self._recorder = recorder
        self._retries = retries
        self._failed_calls = failed_calls
        self._writes = writes
        self._lease = lease
        self._status = status
        self._shared_bytes = len(bound.definition.system or "") + len(str(bound.definition.schema or ""))
        self._packer = bound.packer
        self._takes_many_rows = bound.provider.endpoint.format.max_rows > 1

    async def run(self, client: ModelClient) -> None:
        """Nothing is awaited between the checks and the send, so they still hold when it starts."""
        backlog, slots, limiter = self._backlog, client.slots, client.limiter
        create_task = asyncio.get_running_loop().create_task
        while True:
            await slots.acquire()
            now = monotonic()
            wait: Coroutine[Any, Any, Any] | None
            if not backlog:
                backlog.has_calls.clear()
                wait = backlog.has_calls.wait()
            elif self._status.error or self.is_paused or not (self._lease.holds and client.may_send(now)):
                wait = asyncio.sleep(RECHECK_S)
            elif delay_s := limiter.delay(now):
                wait = asyncio.sleep(min(delay_s, 10 * RECHECK_S))
            else:
                rows = (
                    client.call_size.next(map(len, client.in_flight.values())) if self._takes_many_rows else 1
                )
                call = backlog.take(rows, for_probe=client.outage.paused_at is not None)
                if len(call) > 1 and self._packer and client.pack_caller:
                    caller, prompts = client.pack_caller, [self._packer.prompt(call)]
                else:
                    caller, prompts = client.caller, [row.prompt for row in call]
                cap = self._cost_cap
                wait = self._reserve(call, prompts, caller, client.route, cap) if cap else None
            if wait is not None:
                slots.release()
                await wait
                continue
            size = self._shared_bytes + sum(map(len, prompts))
            # A request above the whole token limit is likely to be refused, so it counts only if it is not.
            limiter.sent(now, 0 if limiter.exceeded_token_limit(size) else size)
            client.in_flight[call[0].id] = call
            self.tasks[call[0].id] = create_task(self._send(client, caller, call, prompts, size))

    def _reserve(
        self, call: Call, prompts: list[bytes], caller: Caller, route: Route, cap: CostCap
    ) -> Coroutine[Any, Any, Any] | None:
        """None once the call's cost is set aside; else what to wait for."""
        if not set_upper_bounds(call, prompts, caller.builder, route):
            for row in call:
                self._recorder.fail(row, RowEvent.REFUSED, NO_BOUND)
            return asyncio.sleep(0)
        bound_usd = sum(row.bound_usd for row in call)
        if cap.try_reserve(bound_usd, len(call)):
            return None
        self._backlog.add_next(call)
        return cap.top_up(bound_usd, len(call))

    async def _send(
        self, client: ModelClient, caller: Caller, call: Call, prompts: list[bytes], size: int
    ) -> None:
        first = call[0]
        try:
            if not self._lease.holds:  # the process was frozen just now
                self._backlog.add_next(call)
                return
            sent_at, outage = monotonic(), client.outage
            number = outage.sent(sent_at, is_evidence=first.state in OUTAGE_WITNESSES)
            result = await caller.call(prompts, first.files or {})
            if isinstance(result, Fault):
                client.follow_limiter()  # a 429's headers may show that the request is too large
                self._failed_calls.add(client, call, size, sent_at, number, result)
            else:
                self._replied(client, call, size, sent_at, result)
            client.follow_limiter()
            if outage.blamed or outage.excused or client.refusals.blamed:
                self._failed_calls.follow_decisions(client)
            if self.on_result is not None:
                self.on_result(result)
        except asyncio.CancelledError:
            self._recorder.bill_failure(call, None, client.route)
            raise
        except Exception as error:
            self._status.stop(error)
        finally:
            if self._cost_cap:
                self._cost_cap.release(sum(row.bound_usd for row in call), len(call))
            del client.in_flight[first.id], self.tasks[first.id]
            # The slot stays taken until the reply is stored: that is what bounds a crash's cost.
            self._writes.request(then=client.slots.release)

    def _replied(
        self, client: ModelClient, call: Call, size: int, sent_at: float, replies: list[Reply]
    ) -> None:
        now = client.succeeded_at = monotonic()
        usage = replies[0].usage
        if self._takes_many_rows:
            client.call_size.succeeded(len(call))
            usage = usage and Usage(sum(reply.usage.input_tokens for reply in replies if reply.usage), 0)
        self._recorder.count_attempt(call)
        if len(replies) < len(call):
            for row in self._recorder.pack_reply(call, replies[0], client.route):
                self._backlog.add_next([row])
        else:
            for row, reply in zip(call, replies, strict=True):
                if problem := self._recorder.reply(row, reply, client.route):
                    self._retries.add([row], problem)
        if client.limiter.exceeded_token_limit(size):
            client.limiter.sent(now, size)
        client.limiter.succeeded(now, sent_at, size, usage)
        client.responded(now, sent_at)
        client.refusals.succeeded(sent_at)
