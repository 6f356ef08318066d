"""Stores the results of a provider batch that has ended. It is safe to repeat from the start."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace

from msgspec import convert

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.sending.batch_api.names import custom_id
from perf_dagster.engine.sending.batch_api.records import SubmissionRecords
from perf_dagster.engine.sending.control import Writer
from perf_dagster.engine.sending.recorder import MAYBE_BILLED, Recorder
from perf_dagster.engine.sending.rows import Call, Route, Row
from perf_dagster.policy.refusals import FEW_ROWS, REFUSALS, blames_rows, is_known_refusal
from perf_dagster.policy.row_state import RowAction, RowEvent
from perf_dagster.records import Fault, FaultKind, Reply
from perf_dagster.store import StoredBatch
from perf_dagster.store.answers import ROW_BYTES
from perf_dagster.store.ledger import Ledger
from perf_dagster.store.submissions import FORGOTTEN, Stage, Submission
from perf_dagster.wire import BatchCallError, BatchClient, BatchStatus

NO_RESULT = Fault(FaultKind.LOST, "no_result", "The provider's batch ended with no result for this row.")
INCOMPLETE = Fault(
    FaultKind.LOST, "incomplete_results", "A batch's results have fewer rows than the provider has answered."
)


class Collection:
    """The job that submitted a batch gives the retries and the cost cap. The one that collects reports it."""

    def __init__(
        self,
        submission: Submission,
        *,
        bound: BoundDefinition,
        stored: StoredBatch,
        job: str,
        period: str,
        recorder_for: Callable[[Ledger], Recorder],
        writer: Writer,
    ) -> None:
        origin = stored.answers.origins()[submission.origin]
        period = period if submission.period is None else submission.period
        # The holder is the same whoever collects, so that a second collection replaces the first's spending.
        self.ledger = stored.ledger(job, period, f"{submission.token}:results")
        self._reservation = stored.ledger(origin.job, period, submission.token)
        self._recorder = recorder_for(self.ledger)
        self._submission = submission
        self._submissions = stored.submissions
        self._writer = writer
        self._submitting_job = origin.job
        self._is_adopted = origin.job != job
        pricer = bound.pricer(origin.model, True)
        self._route = Route(
            submission.origin, origin.model, origin.output_cap, pricer, submitted_at=submission.changed_at
        )
        self._origin = origin
        self._is_our_definition = origin.definition == bound.definition_hash
        self._retries = 0
        self._forgotten: set[bytes] = set()  # rows whose replies are billed and not stored

    async def store_results(self, client: BatchClient, status: BatchStatus) -> Fault | None:
        """Returns a refusal that is the job's fault, if there is one. Its rows stay unblamed."""
        submitted = await asyncio.to_thread(self._submissions.rows, self._submission)
        self._forgotten = {row.id[:ROW_BYTES] for row in submitted if row.key == FORGOTTEN}
        calls = _requests(convert(submitted, list[Row], from_attributes=True))
        if len(calls) < len(submitted):
            packed_origin = await self._writer.run(self._recorder.packed_origin, self._origin)
            self._route = replace(self._route, packed_origin=packed_origin)
        unaccounted = {custom_id(self._submission.token, call[0]): call for call in calls}
        refused: list[tuple[Call, Fault]] = []
        async with aclosing(client.results(status)) as pieces:
            async for piece in pieces:
                for id, result in piece:
                    if (call := unaccounted.pop(id, None)) is None:
                        continue
                    if isinstance(result, Fault) and _may_be_the_jobs(call[0], result):
                        refused.append((call, result))
                    else:
                        self._record(call, result)
                await self._save()
        if len(calls) - len(unaccounted) < status.succeeded:
            raise BatchCallError(INCOMPLETE)  # going on would delete paid answers, and buy them again
        if refused and await self._blames_rows([fault for _, fault in refused], status):
            while refused:
                self._record(*refused.pop())
        for call in unaccounted.values():
            self._record(call, NO_RESULT)
        await self._save()
        return refused[0][1] if refused else None

    async def finish(self, records: SubmissionRecords) -> None:
        """Settle the ledgers. With no results stored, that frees the dollars and retries set aside."""
        self.ledger.charge_to(self._reservation, self._retries)
        self._submission.stage = Stage.COLLECTED
        await records.save(self._submission, settle=[self.ledger, self._reservation])

    async def _blames_rows(self, faults: list[Fault], status: BatchStatus) -> bool:
        job = await self._writer.run(self.ledger.job_total)
        return blames_rows(
            faults,
            too_many=not status.succeeded and len(faults) > FEW_ROWS,
            answered_now=status.succeeded > 0 or job.new_replies > job.new_failures,
            answered_before=True,  # at least, the provider took the batch
        )

    def _record(self, call: Call, result: Reply | Fault) -> None:
        """A row that is to go again is stored as failed, and the next pass takes it up."""
        recorder, route = self._recorder, self._route
        if call[0].attempts:
            self._retries += 1
            for row in call:
                self.ledger.record_failure(row.bucket, 0 if self._is_adopted else -1)
        if isinstance(result, Fault):
            recorder.bill_failure(call, result, route)
            # One of its rows may be the cause, and halving the pack would take a round for each half.
            if len(call) > 1 and (result.kind in REFUSALS or call[0].attempts):
                recorder.leave_to_ask_alone(recorder.refuse_pack(call, route))
                return
        recorder.count_attempt(call)
        if isinstance(result, Fault):
            self._fail(call, result)
        elif len(call) > 1:
            recorder.leave_to_ask_alone(
                recorder.pack_reply(call, result, route, is_ours=self._is_our_definition)
            )
        elif problem := recorder.reply(call[0], result, route):
            recorder.give_up(call[0], problem)

    def _fail(self, call: Call, fault: Fault) -> None:
        event = RowEvent.LOST if fault.kind in MAYBE_BILLED else RowEvent.FAILED
        for row in call:
            if (
                self._recorder.fail(row, RowEvent.REFUSED if fault.kind in REFUSALS else event, fault)
                is RowAction.RETRY
            ):
                # Another job's failure leaves ours free to send the row afresh.
                self._recorder.give_up(row, fault, self._submitting_job)

    async def _save(self) -> None:
        results = self._recorder.take()
        results.leave_out(self._forgotten)
        await self._writer.run(self._recorder.save, results, with_tally=False)


def _may_be_the_jobs(row: Row, fault: Fault) -> bool:
    return fault.kind is FaultKind.FATAL and not is_known_refusal(row.state, row.last_cause, fault)


def _requests(rows: list[Row]) -> list[Call]:
    calls: list[Call] = []
    for row in rows:
        if row.follows:
            calls[-1].append(row)
        else:
            calls.append([row])
    return calls
