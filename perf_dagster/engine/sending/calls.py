"""The hot path: starts calls as slots come free, and deals with what each brings back."""

import asyncio
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any

from perf_dagster.engine.sending.allowance import NO_BOUND, Allowance, set_upper_bound
from perf_dagster.engine.sending.backlog import Backlog, halves
from perf_dagster.engine.sending.books import Books
from perf_dagster.engine.sending.brakes import Brakes
from perf_dagster.engine.sending.commit import Committer
from perf_dagster.engine.sending.lane import RECHECK_S, Lane
from perf_dagster.engine.sending.retries import Retries
from perf_dagster.engine.sending.work import Call, Work
from perf_dagster.records import Fault, FaultKind, Outcome, Reply, Usage
from perf_dagster.store.leases import Lease

MAYBE_BILLED = (FaultKind.TIMEOUT, FaultKind.LOST)
# A row that is throttled this often while others get through is failing, not being paced.
MAX_THROTTLES = 5


class Calls:
    def __init__(
        self,
        work: Work,
        lease: Lease,
        books: Books,
        backlog: Backlog,
        retries: Retries,
        brakes: Brakes,
        committer: Committer,
    ) -> None:
        cap_usd = work.definition.max_cost_usd
        self.allowance = None if cap_usd is None else Allowance(work, cap_usd)
        self.in_flight: dict[bytes, asyncio.Task[None]] = {}  # by their first rows
        self.on_reply: Callable[[], None] | None = None
        self._work = work
        self._lease = lease
        self._books = books
        self._backlog = backlog
        self._retries = retries
        self._brakes = brakes
        self._committer = committer
        self._shared_bytes = len(work.definition.system or "") + len(str(work.definition.schema or ""))

    async def dispatch(self, lane: Lane) -> None:
        """Nothing is awaited between the checks and the send, so they still hold when it starts."""
        work, backlog, slots = self._work, self._backlog, lane.slots
        create_task = asyncio.get_running_loop().create_task
        while True:
            await slots.acquire()
            now = monotonic()
            wait: Coroutine[Any, Any, Any] | None
            if not backlog:
                backlog.has_calls.clear()
                wait = backlog.has_calls.wait()
            elif delay := lane.delay(now) if work.error is None and self._lease.holds else RECHECK_S:
                wait = asyncio.sleep(min(delay, 10 * RECHECK_S))
            else:
                call = backlog.take(for_probe=lane.outage.paused_at is not None)
                wait = self._reserve(lane, call, self.allowance) if self.allowance else None
            if wait is not None:
                slots.release()
                await wait
                continue
            prompts = [row.prompt for row in call]
            size = self._shared_bytes + sum(map(len, prompts))
            # A request above the whole token limit is likely to be refused, so it counts only if it is not.
            lane.limiter.sent(now, 0 if lane.limiter.exceeded_token_limit(size) else size)
            lane.in_flight += 1
            self.in_flight[call[0].id] = create_task(self._send(lane, call, prompts, size))

    def _reserve(self, lane: Lane, call: Call, allowance: Allowance) -> Coroutine[Any, Any, Any] | None:
        """None once the call's cost is set aside; else what to wait for."""
        if not all([set_upper_bound(row, lane.caller.builder, lane.route) for row in call]):  # noqa: C419
            for row in call:
                self._books.reject(row, NO_BOUND)
            self._committer.commit()
            return asyncio.sleep(0)
        usd = sum(row.reserved_usd for row in call)
        if allowance.try_reserve(usd):
            return None
        self._backlog.add_next(call)
        return allowance.top_up(usd)

    async def _send(self, lane: Lane, call: Call, prompts: list[bytes], size: int) -> None:
        try:
            if not self._lease.holds:  # the process was frozen just now
                self._backlog.add_next(call)
                return
            sent_at = monotonic()
            number = lane.outage.sent(sent_at, is_evidence=not call[0].known_to_fail)
            result = await lane.caller.call(prompts, call[0].files or {})
            lane.follow_limiter()
            if isinstance(result, Fault):
                self._failed(lane, call, size, sent_at, number, result)
            else:
                self._replied(lane, call, size, sent_at, result)
            lane.follow_limiter()
            if lane.outage.blamed or lane.outage.excused:
                self.take_verdicts(lane)
        except asyncio.CancelledError:
            self._books.ledger.own.charged_usd += sum(row.reserved_usd for row in call)
            raise
        except Exception as error:
            self._work.stop(error)
        finally:
            lane.in_flight -= 1
            if self.allowance:
                self.allowance.release(sum(row.reserved_usd for row in call))
            del self.in_flight[call[0].id]
            # The slot stays taken until the answer is committed: that is what bounds a crash's cost.
            self._committer.commit(then=lane.slots.release)

    def _replied(self, lane: Lane, call: Call, size: int, sent_at: float, replies: list[Reply]) -> None:
        now = monotonic()
        usage = replies[0].usage
        if usage is not None and len(replies) > 1:
            usage = Usage(sum(reply.usage.input_tokens for reply in replies if reply.usage), 0)
        self._count_attempt(call)
        for row, reply in zip(call, replies, strict=True):
            if problem := self._books.reply(row, reply, lane.route):
                self._retries.add([row], problem)
        if lane.limiter.exceeded_token_limit(size):
            lane.limiter.sent(now, size)
        lane.limiter.succeeded(now, sent_at, size, usage)
        lane.answered(now, sent_at)
        if self.on_reply is not None:
            self.on_reply()

    def _failed(
        self, lane: Lane, call: Call, size: int, sent_at: float, number: int | None, fault: Fault
    ) -> None:
        now, first = monotonic(), call[0]
        if fault.kind is FaultKind.THROTTLED and (limit := lane.limiter.exceeded_token_limit(size)):
            message = f"The request alone is over the limit of {limit:,.0f} tokens a minute. {fault.message}"
            fault = Fault(FaultKind.REJECTED, "request_too_large", message)
        match fault.kind:
            case FaultKind.FATAL:
                self._work.stop(f"Stopped ({fault.cause}): {fault.message} No row is marked as failed.")
            case FaultKind.REJECTED | FaultKind.BAD_REQUEST:
                self._rejected(call, fault)
                lane.answered(now, sent_at)
            case FaultKind.THROTTLED if first.throttles < MAX_THROTTLES:
                lane.limiter.throttled(now, sent_at, size, fault.retry_after_s)
                lane.refused(now, fault)
                # From its second 429 on it gives way, or it could keep every other row from being tried.
                (self._backlog.add_last if first.throttled_at else self._backlog.add_next)(call)
                first.throttles += 0 < first.throttled_at < lane.answered_at
                first.throttled_at = now
            case _:
                if fault.kind is FaultKind.TIMEOUT:
                    lane.limiter.timed_out(now, sent_at)
                if fault.kind in MAYBE_BILLED:
                    self._books.ledger.own.charged_usd += sum(row.reserved_usd for row in call)
                certain = fault.kind is FaultKind.UNREACHABLE
                first.known_to_fail |= fault.kind is FaultKind.THROTTLED
                if certain or not first.known_to_fail:
                    lane.refused(now, fault)
                lane.outage.failed(now, sent_at, number, (call, fault), certain=certain)

    def _rejected(self, call: Call, fault: Fault) -> None:
        if len(call) > 1:
            for half in halves(call):  # a refusal is free, so find the row that caused it
                self._backlog.add_next(half)
            return
        self._count_attempt(call)
        if fault.kind is FaultKind.BAD_REQUEST:
            self._brakes.bad_request(call[0], fault)
        else:
            self._books.reject(call[0], fault)

    def take_verdicts(self, lane: Lane) -> None:
        outage = lane.outage
        for call, fault in outage.excused:
            if fault.kind in MAYBE_BILLED:
                if call[0].maybe_billed:  # no outage excuses paying for one row again and again
                    outage.blamed.append((call, fault))
                    continue
                call[0].maybe_billed = True
            self._backlog.add_last(call)
        for call, fault in outage.blamed:
            self._count_attempt(call)
            for row in call:
                row.known_to_fail = True
            self._retries.add(call, fault)
        outage.excused.clear()
        outage.blamed.clear()

    def give_up_on_throttled_rows(self, lane: Lane) -> bool:
        """If all that is left was throttled while other rows got through, the fault is theirs."""
        if lane.refusal is None or not self._backlog or not all(call[0].throttles for call in self._backlog):
            return False
        while self._backlog:
            for row in self._backlog.take(for_probe=False):
                self._books.fail(row, Outcome.RETRYABLE, lane.refusal)
        lane.refusing_since = None
        return True

    def _count_attempt(self, call: Call) -> None:
        if call[0].attempts == 0:
            self._books.ledger.own.first_attempts += 1
        for row in call:
            row.attempts += 1
