"""Finds out whose fault a failed live call is, and sends its rows where their states say."""

from collections.abc import Sequence
from time import monotonic

from msgspec.structs import replace

from perf_dagster.engine.sending.backlog import Backlog, halves
from perf_dagster.engine.sending.client import ModelClient
from perf_dagster.engine.sending.control import Status, Timing
from perf_dagster.engine.sending.recorder import MAYBE_BILLED, Recorder
from perf_dagster.engine.sending.retries import RetryQueue
from perf_dagster.engine.sending.rows import Call
from perf_dagster.policy.refusals import FEW_ROWS, REFUSALS, is_known_refusal
from perf_dagster.policy.row_state import OUTAGE_WITNESSES, RowAction, RowEvent
from perf_dagster.records import Fault, FaultKind
from perf_dagster.store.submissions import Packing

# A row that is throttled this often while others get through is failing, not being paced.
MAX_THROTTLES = 5

_MAY_MEAN_TOO_MANY_ROWS = (FaultKind.REJECTED, FaultKind.BAD_REQUEST, FaultKind.PASSING)
_NO_ROW_BLAMED = "No row is marked as failed."


class FailedCalls:
    def __init__(
        self, recorder: Recorder, backlog: Backlog, retries: RetryQueue, status: Status, timing: Timing
    ) -> None:
        self.awaiting_recovery: list[tuple[Call, Fault]] = []
        self._recorder = recorder
        self._backlog = backlog
        self._retries = retries
        self._status = status
        self._quota_period_s = timing.quota_period_s
        self._has_split_last_call = False

    def add(
        self, client: ModelClient, call: Call, size: int, sent_at: float, number: int | None, fault: Fault
    ) -> None:
        """`size` is the request's, in bytes, and `number` is what the outage gave it."""
        now, first = monotonic(), call[0]
        self._recorder.bill_failure(call, fault, client.route)
        if fault.kind is FaultKind.THROTTLED and (limit := client.limiter.exceeded_token_limit(size)):
            message = f"The request alone is over the limit of {limit:,.0f} tokens a minute. {fault.message}"
            fault = Fault(FaultKind.REJECTED, "request_too_large", message)
        elif self._is_rate_quota(client, fault):
            fault = replace(fault, kind=FaultKind.THROTTLED)
        elif fault.cause == "request_too_large":
            client.limiter.too_large(size)

        if fault.kind in _MAY_MEAN_TOO_MANY_ROWS and client.call_size.explains_failure(len(call)):
            self._backlog.add_first(call)
        elif fault.kind in REFUSALS:
            client.responded(now, sent_at)
            is_splittable = len(call) > 1 and fault.kind is not FaultKind.FATAL
            if is_splittable or is_known_refusal(first.state, first.last_cause, fault):
                self._reject(client, call, fault)
            else:
                client.refusals.refused(now, sent_at, call, fault)
        elif fault.kind is FaultKind.THROTTLED and first.throttles < MAX_THROTTLES:
            client.limiter.throttled(now, sent_at, size, fault.retry_after_s)
            client.unavailable(now, fault)
            if not first.throttled_at:
                self._backlog.add_next(call)
            elif self._is_last_of_many_rows(client, call):  # one of them may be the cause
                for half in halves(call):
                    self._backlog.add_next(half)
            else:  # it gives way, or it could keep every other row from being tried
                self._backlog.add_last(call)
            first.throttles += fault.cause == first.last_cause or 0 < first.throttled_at < client.responded_at
            first.throttled_at = now
        elif fault.kind is FaultKind.THROTTLED:
            self._blame(client, call, fault)
        elif self._is_only_evidence(client, call, fault):
            self._has_split_last_call = True
            for part in filter(None, [*([row] for row in call[:FEW_ROWS]), call[FEW_ROWS:]]):
                self._backlog.add_next(part)
        else:
            if fault.kind is FaultKind.TIMEOUT:
                client.limiter.timed_out(now, sent_at)
            certain = fault.kind is FaultKind.UNREACHABLE
            if certain or first.state in OUTAGE_WITNESSES:
                client.unavailable(now, fault)
            client.outage.failed(now, sent_at, number, (call, fault), certain=certain)

    def follow_decisions(self, client: ModelClient) -> None:
        """Act on the calls whose fault has become known."""
        outage, refusals = client.outage, client.refusals
        for call, fault in outage.excused:
            event = RowEvent.LOST_IN_OUTAGE if fault.kind in MAYBE_BILLED else RowEvent.FAILED_IN_OUTAGE
            if RowAction.AWAIT_RECOVERY in [self._recorder.fail(row, event, fault) for row in call]:
                self.awaiting_recovery.append((call, fault))
            else:
                self._backlog.add_last(call)
        for call, fault in outage.blamed:
            self._blame(client, call, fault)
        for call, fault in refusals.blamed:
            if self._is_rate_quota(client, fault):
                self._backlog.add_next(call)
            else:
                self._reject(client, call, fault)
        outage.excused, outage.blamed, refusals.blamed = [], [], []

    def decide_refusals(self, client: ModelClient, *, answered_now: bool, answered_before: bool) -> None:
        """No later call will tell, so decide on what is known."""
        faults = client.refusals.decide(answered_now=answered_now, answered_before=answered_before)
        if fatal := next((fault for fault in faults if fault.kind is FaultKind.FATAL), None):
            self._status.stop(f"Stopped ({fatal.cause}): {fatal.message} {_NO_ROW_BLAMED}")
        elif faults:
            self._status.stop(
                f"The provider refused {len(faults)} requests in a row for {client.route.model!r}, and "
                f"accepted none after them: {faults[-1].message} Check the model, params and output. "
                f"{_NO_ROW_BLAMED}"
            )
        self.follow_decisions(client)

    def retry_lost_calls(self, clients: Sequence[ModelClient], *, is_idle: bool) -> None:
        """Those that await recovery go on when a model is back, or when nothing is left to probe with."""
        is_outage = all(client.outage.paused_at is not None for client in clients)
        if is_outage and not is_idle:
            return
        lost, self.awaiting_recovery = self.awaiting_recovery, []
        if is_outage and sum(row.state in OUTAGE_WITNESSES for call, _ in lost for row in call) > FEW_ROWS:
            fault = lost[-1][1]
            self._status.stop(
                f"Every row that is left was sent twice and got no reply ({fault.cause}): {fault.message} "
                f"Each call may have been billed, so they are not sent again. {_NO_ROW_BLAMED}"
            )
            return
        for call, fault in lost:
            self._blame(clients[0], call, fault)

    def blame_last_rows(self, fault: Fault, *, others_answered: bool) -> bool:
        """At the end of the wait budget: True if the rows that are left are at fault, not the provider."""
        rows = self._backlog.rows()
        is_alone = len(rows) == 1 and others_answered
        if fault.kind is FaultKind.UNREACHABLE or not (is_alone or all(row.throttles for row in rows)):
            return False
        self._backlog.clear()
        for row in rows:
            self._recorder.count_attempt([row])
            self._recorder.fail(row, RowEvent.FAILED, fault)
            self._recorder.give_up(row, fault)
        return bool(rows)

    def _is_only_evidence(self, client: ModelClient, call: Call, fault: Fault) -> bool:
        """Whether only asking a few of this call's rows alone can tell a bad row from an outage."""
        may_split = self._is_last_of_many_rows(client, call) and not self._has_split_last_call
        return may_split and client.succeeded_at < 0 and fault.kind is not FaultKind.UNREACHABLE

    def _is_last_of_many_rows(self, client: ModelClient, call: Call) -> bool:
        """Whether it has several rows that may be sent apart, and no other call is left."""
        is_last = len(client.in_flight) == 1 and not self._backlog
        return is_last and len(call) > 1 and call[0].packing is not Packing.SAMPLE

    def _is_rate_quota(self, client: ModelClient, fault: Fault) -> bool:
        """Some providers say "no credit" of a quota by the minute, which shows as other calls succeed."""
        is_quota = fault.kind is FaultKind.FATAL and fault.status == 429
        return is_quota and monotonic() - client.succeeded_at < self._quota_period_s

    def _reject(self, client: ModelClient, call: Call, fault: Fault) -> None:
        if call[0].packing is Packing.SAMPLE and len(call) < 4:  # a smaller part would be no pack
            self._recorder.refuse_pack(call, client.route)
            return
        if len(call) > 1:
            for half in halves(call):  # a refusal is free, so find the row that caused it
                self._backlog.add_next(half)
            return
        client.call_size.doubt()
        self._recorder.count_attempt(call)
        self._recorder.fail(call[0], RowEvent.REFUSED, fault)

    def _blame(self, client: ModelClient, call: Call, fault: Fault) -> None:
        # Of many rows in a lost call, only one may be the cause, and the retries will find it.
        event = RowEvent.LOST if fault.kind in MAYBE_BILLED and len(call) == 1 else RowEvent.FAILED
        if len(call) == 1:
            client.call_size.doubt()
        elif fault.kind in MAYBE_BILLED:
            client.call_size.explains_failure(len(call))  # its retry and later calls are then smaller
        self._recorder.count_attempt(call)
        if RowAction.RETRY in [self._recorder.fail(row, event, fault) for row in call]:
            self._retries.add(call, fault)
