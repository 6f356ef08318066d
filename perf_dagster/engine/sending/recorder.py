"""Moves rows through their states, and turns what happens to them into what the store keeps."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.packing.fingerprints import counterpart
from perf_dagster.engine.packing.frame import ids_for
from perf_dagster.engine.packing.packer import NOT_IN_PACK
from perf_dagster.engine.packing.replies import split_reply
from perf_dagster.engine.sending.early_stop import EarlyStop
from perf_dagster.engine.sending.history import History, Worth
from perf_dagster.engine.sending.rows import Call, Route, Row
from perf_dagster.policy.row_state import FAILURE_OUTCOMES, TRANSITIONS, UNBLAMED, RowAction, RowEvent
from perf_dagster.records import Fault, FaultKind, Finish, Outcome, Problem, Reply
from perf_dagster.results.outputs import WORTH_ASKING_AGAIN
from perf_dagster.store import IdempotencyStore, RetryLedger, StoredBatch
from perf_dagster.store.answers import ROW_BYTES, FailedAttempt, Origin, StoredReply
from perf_dagster.store.ledger import Ledger
from perf_dagster.store.submissions import Packing
from perf_dagster.wire.formats import PACKED_ROW
from perf_dagster.wire.formats.packed import packed_reply

MAYBE_BILLED = (FaultKind.TIMEOUT, FaultKind.LOST)


class Results:
    """What one transaction writes, and the rows that it finishes."""

    def __init__(self) -> None:
        self.replies: list[StoredReply] = []
        # Unusable replies to rows that may have a better one stored, each with the failure that it then is.
        self.renewals: list[tuple[StoredReply, Worth, FailedAttempt]] = []
        self.failures: list[FailedAttempt] = []
        self.finished: list[Row] = []

    def leave_out(self, rows: set[bytes]) -> None:
        """Store nothing of the rows whose ids start with these."""
        self.replies = [reply for reply in self.replies if reply.id[:ROW_BYTES] not in rows]
        self.renewals = [renewal for renewal in self.renewals if renewal[0].id[:ROW_BYTES] not in rows]
        self.failures = [failure for failure in self.failures if failure.id[:ROW_BYTES] not in rows]


class Recorder:
    """Both deliveries record through it. `route` and `save` use the store, so they run on the writer."""

    def __init__(
        self,
        bound: BoundDefinition,
        stored: StoredBatch,
        store: IdempotencyStore,
        ledger: Ledger,
        history: History,
        early_stop: EarlyStop,
        job: str,
    ) -> None:
        self._bound = bound
        self._answers = stored.answers
        self._store = store
        self._ledger = ledger
        self._history = history
        self._examples = early_stop.examples
        self._job = job
        self._pool = RetryLedger(ledger, bound.definition.retries, buffered=True)
        self._judge = bound.definition.output.judge
        self._max_attempts = bound.definition.retries.max_attempts
        self._clock_offset = stored.db.clock() - time.time()
        self._results = Results()

    @property
    def has_finished_rows(self) -> bool:
        return bool(self._results.finished)

    def route(self, model: str, *, by_batch_api: bool) -> Route:
        origin = self._bound.origin(self._job, model, by_batch_api=by_batch_api)
        pricer = self._bound.pricer(model, by_batch_api)
        packed = self.packed_origin(origin) if self._bound.packer else None
        return Route(self._answers.add_origin(origin), model, origin.output_cap, pricer, packed)

    def packed_origin(self, origin: Origin) -> int:
        return self._answers.add_origin(replace(origin, format=PACKED_ROW.name))

    def count_attempt(self, call: Call) -> None:
        if call[0].attempts == 0:
            self._pool.record_first_attempt()
        for row in call:
            # The call of a row's pack counts once it has gone alone, which keeps it from being packed again.
            row.attempts += 2 if not row.attempts and row.last_cause == NOT_IN_PACK.cause else 1

    def reply(self, row: Row, reply: Reply, route: Route) -> Problem | None:
        """Record a paid reply. If the row is to be asked once more, this says why."""
        stored = self._bill(
            row, reply, route, route.pricer.cost(reply.usage, reply.service_tier), row.bound_usd
        )
        problem = self._judge(reply, route.output_cap)
        if type(problem) is not Problem:
            self._answered(row, stored)
            if row.packing is Packing.ALLOWED:  # it was asked alone, so an unpacked batch may use it too
                self._results.replies.append(replace(stored, id=counterpart(row.id), revision=0))
            return None

        may_repeat = problem.cause in WORTH_ASKING_AGAIN and row.attempts < self._max_attempts
        action = self._move(row, RowEvent.INVALID_REPLY if may_repeat else RowEvent.FINAL_REPLY, problem)
        row.unusable_reply = reply.content if isinstance(reply.content, str) else None
        if row.revision:
            failure = self._failure(row, problem, self._job, route.origin)
            self._results.renewals.append((stored, Worth.of(problem), failure))
        else:
            self._results.replies.append(stored)
        if action is RowAction.RETRY:
            row.revision += 1
            return problem
        self._ledger.record_last_reply(row.bucket)
        self._ledger.record_failure(row.bucket)
        self._results.finished.append(row)
        return None

    def pack_reply(self, call: Call, reply: Reply, route: Route, *, is_ours: bool = True) -> list[Row]:
        """Record a pack's reply, and return the rows that are to be asked alone.

        Unless it `is_ours`, another definition asked, whose answers we cannot judge.
        """
        parts = split_reply(reply, ids_for([row.id for row in call]), [row.prompt_bytes for row in call])
        cost = route.pricer.cost(reply.usage, reply.service_tier)
        weights = [route.pricer.cost(part.usage, part.service_tier) or 0.0 for part in parts]
        whole, bound_usd = sum(weights), sum(row.bound_usd for row in call)
        alone = []
        for row, part, weight in zip(call, parts, weights, strict=True):
            share = weight / whole if whole else 1 / len(call)
            stored = self._bill(row, part, route, cost and cost * share, bound_usd * share)
            is_usable = type(self._judge(part, None)) is not Problem if is_ours else bool(part.content)
            if is_usable or row.packing is Packing.SAMPLE:
                self._answered(row, replace(stored, origin=route.packed_origin))
            else:
                alone.append(self._unpack(row))
        return alone

    def refuse_pack(self, call: Call, route: Route) -> list[Row]:
        """The provider would not take the pack. Returns the rows that are to be asked alone."""
        if call[0].packing is not Packing.SAMPLE:
            return [self._unpack(row) for row in call]
        now, nothing = time.time() + self._clock_offset, packed_reply("", None, None, None).raw
        for row in call:
            self._answered(
                row, StoredReply(row.id, row.revision, route.packed_origin, 1, False, now, 0.0, nothing)
            )
        return []

    def leave_to_ask_alone(self, rows: Sequence[Row]) -> None:
        """For the next pass. It is no failure of theirs."""
        self._results.failures += [self._failure(row, NOT_IN_PACK, self._job) for row in rows]

    def bill_failure(self, call: Call, fault: Fault | None, route: Route) -> None:
        """Count a failed call if it may have been billed. One that we abandoned has no fault."""
        usage = fault.usage if fault else None
        if fault is None or usage is not None or fault.kind in MAYBE_BILLED:
            at, cost = route.submitted_at or time.time() + self._clock_offset, route.pricer.cost(usage)
            for row in call:
                self._ledger.record_bill(row.bucket, route.model, at, usage, cost, row.bound_usd, False)
                usage, cost = None, cost and 0.0  # the first row bears the whole call

    def fail(self, row: Row, event: RowEvent, why: Fault | Problem) -> RowAction:
        """Record a call that brought no reply, and say what is to be done with the row."""
        action = self._move(row, event, why)
        if action is RowAction.FINISH:
            self.give_up(row, why)
        return action

    def give_up(self, row: Row, why: Fault | Problem | None, job: str | None = None) -> None:
        """Leave the row as failed. `why` is None if that is stored already, and `job` is whose it is."""
        if why is not None:
            self._ledger.record_failure(row.bucket, job in (None, self._job))
            self._results.failures.append(self._failure(row, why, job or self._job))
        self._results.finished.append(row)

    def take(self) -> Results:
        results, self._results = self._results, Results()
        return results

    def save(self, results: Results, *, with_tally: bool = True) -> None:
        replies, failures = self._unless_worse(results.renewals)
        ledger = self._ledger.save if with_tally else self._ledger.save_spending
        self._store.save(results.replies + replies, failures + results.failures, ledger)

    def _bill(
        self, row: Row, reply: Reply, route: Route, cost: float | None, bound_usd: float
    ) -> StoredReply:
        now = time.time() + self._clock_offset
        self._ledger.record_bill(
            row.bucket, route.model, route.submitted_at or now, reply.usage, cost, bound_usd, True
        )
        row.paid_usd = None if cost is None or row.paid_usd is None else row.paid_usd + cost
        cut_off = reply.finish is Finish.CUT_OFF
        return StoredReply(
            row.id, row.revision, route.origin, row.attempts, cut_off, now, row.paid_usd, reply.raw
        )

    def _answered(self, row: Row, stored: StoredReply) -> None:
        self._move(row, RowEvent.USABLE_REPLY, None)
        self._ledger.record_last_reply(row.bucket)
        self._results.replies.append(stored)
        self._results.finished.append(row)

    def _unpack(self, row: Row) -> Row:
        self._move(row, RowEvent.NOT_IN_PACK, NOT_IN_PACK)
        row.last_cause, row.attempts = NOT_IN_PACK.cause, 0  # asking it alone is a new request, not a retry
        return row

    def _unless_worse(
        self, renewals: Sequence[tuple[StoredReply, Worth, FailedAttempt]]
    ) -> tuple[list[StoredReply], list[FailedAttempt]]:
        old = self._history.worths([reply.id for reply, _, _ in renewals])
        return (
            [reply for reply, worth, _ in renewals if worth >= old.get(reply.id, worth)],
            [failure for reply, worth, failure in renewals if worth < old.get(reply.id, worth)],
        )

    def _move(self, row: Row, event: RowEvent, why: Fault | Problem | None) -> RowAction:
        """The one place where a row's state changes while it is being sent."""
        was_unblamed = row.state in UNBLAMED
        row.state, action = TRANSITIONS[row.state][event]
        if was_unblamed and (why is None or row.state in FAILURE_OUTCOMES):
            self._ledger.record_first_result(failed=why is not None)
            if why is not None:
                self._examples.append((row.key, why.message))
        if why is not None and action is RowAction.RETRY:
            row.last_cause = why.cause
        return action

    def _failure(self, row: Row, why: Fault | Problem, job: str, origin: int | None = None) -> FailedAttempt:
        outcome = FAILURE_OUTCOMES.get(row.state, Outcome.RETRYABLE)
        return FailedAttempt(
            *(row.id, row.revision, job, outcome.value, why.cause, why.message, row.attempts),
            reply=row.unusable_reply,
            origin=origin,
            cost_usd=row.paid_usd,
            state=row.state.value,
            failed_at=time.time() + self._clock_offset,
        )
