"""Stores the results of a provider batch that has ended. It is safe to repeat from the start."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from msgspec import convert

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.sending.batch_api.names import custom_id
from perf_dagster.engine.sending.batch_api.records import SubmissionRecords
from perf_dagster.engine.sending.control import Writer
from perf_dagster.engine.sending.recorder import MAYBE_BILLED, Recorder
from perf_dagster.engine.sending.rows import Route, Row
from perf_dagster.policy.refusals import FEW_ROWS, REFUSALS, blames_rows, is_known_refusal
from perf_dagster.policy.row_state import RowAction, RowEvent
from perf_dagster.records import Fault, FaultKind, Reply
from perf_dagster.store import StoredBatch
from perf_dagster.store.ledger import Ledger
from perf_dagster.store.submissions import Stage, Submission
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
        self._route = Route(submission.origin, origin.model, origin.output_cap, pricer, submission.changed_at)
        self._retries = 0

    async def store_results(self, client: BatchClient, status: BatchStatus) -> Fault | None:
        """Returns a refusal that is the job's fault, if there is one. Its rows stay unblamed."""
        submitted = await asyncio.to_thread(self._submissions.rows, self._submission)
        rows = convert(submitted, list[Row], from_attributes=True)
        unaccounted = {custom_id(self._submission.token, row): row for row in rows}
        refused: list[tuple[Row, Fault]] = []
        async with aclosing(client.results(status)) as pieces:
            async for piece in pieces:
                for id, result in piece:
                    if (row := unaccounted.pop(id, None)) is None:
                        continue
                    if isinstance(result, Fault) and _may_be_the_jobs(row, result):
                        refused.append((row, result))
                    else:
                        self._record(row, result)
                await self._save()
        if len(rows) - len(unaccounted) < status.succeeded:
            raise BatchCallError(INCOMPLETE)  # going on would delete paid answers, and buy them again
        if refused and await self._blames_rows([fault for _, fault in refused], status):
            while refused:
                self._record(*refused.pop())
        for row in unaccounted.values():
            self._record(row, NO_RESULT)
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

    def _record(self, row: Row, result: Reply | Fault) -> None:
        """A row that is to go again is stored as failed, and the next pass takes it up."""
        recorder = self._recorder
        if row.attempts:
            self._retries += 1
            self.ledger.record_failure(row.bucket, 0 if self._is_adopted else -1)
        recorder.count_attempt([row])
        if isinstance(result, Reply):
            if problem := recorder.reply(row, result, self._route):
                recorder.give_up(row, problem)
            return
        recorder.bill_failure([row], result, self._route)
        event = RowEvent.LOST if result.kind in MAYBE_BILLED else RowEvent.FAILED
        if (
            recorder.fail(row, RowEvent.REFUSED if result.kind in REFUSALS else event, result)
            is RowAction.RETRY
        ):
            # Another job's failure leaves ours free to send the row afresh.
            recorder.give_up(row, result, self._submitting_job)

    async def _save(self) -> None:
        await self._writer.run(self._recorder.save, self._recorder.take(), with_tally=False)


def _may_be_the_jobs(row: Row, fault: Fault) -> bool:
    return fault.kind is FaultKind.FATAL and not is_known_refusal(row.state, row.last_cause, fault)
