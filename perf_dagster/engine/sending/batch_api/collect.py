"""Stores the results of a provider batch that has ended. It is safe to repeat from the start."""

import asyncio
from contextlib import aclosing

import sqlalchemy as sa
from msgspec import Struct, convert

from perf_dagster.engine.sending.batch_api.desk import Desk
from perf_dagster.engine.sending.batch_api.names import custom_id
from perf_dagster.engine.sending.books import Books
from perf_dagster.engine.sending.calls import MAYBE_BILLED
from perf_dagster.engine.sending.work import Route, Row
from perf_dagster.records import Fault, FaultKind, Outcome, Reply
from perf_dagster.store.ledger import Tally
from perf_dagster.store.submissions import Stage, Submission
from perf_dagster.wire import BatchCallError, BatchStatus

NO_RESULT = Fault(FaultKind.LOST, "no_result", "The provider's batch ended with no result for this row.")
INCOMPLETE = Fault(
    FaultKind.LOST, "incomplete_results", "A batch's results have fewer rows than the provider has answered."
)


class Collection:
    """The job that submitted a batch gives the retries and the cost cap. The one that collects reports it."""

    def __init__(self, desk: Desk, submission: Submission) -> None:
        work, batch = desk.work, desk.work.batch
        origin = batch.stored.answers.origins()[submission.origin]
        self.fatal: Fault | None = None
        self._desk = desk
        self._submission = submission
        self._submitting_job = origin.job
        self._is_adopted = origin.job != work.job
        self._route = Route(submission.origin, origin.output_cap, batch.pricer(origin.model, True))
        self._books = Books(work, batch.stored.ledger(origin.job, submission.token), work.job)
        self._reported = False

    async def store_results(self, status: BatchStatus) -> None:
        submitted = await asyncio.to_thread(self._desk.submissions.rows, self._submission)
        rows = convert(submitted, list[Row], from_attributes=True)
        unaccounted = {custom_id(self._submission.token, row): row for row in rows}
        async with aclosing(self._desk.client.results(status)) as pieces:
            async for piece in pieces:
                for id, result in piece:
                    if row := unaccounted.pop(id, None):
                        self._enter(row, result)
                await self._commit()
        if len(rows) - len(unaccounted) < status.succeeded:
            raise BatchCallError(INCOMPLETE)  # going on would delete paid answers, and buy them again
        for row in unaccounted.values():
            self._enter(row, NO_RESULT)
        await self._commit()

    async def finish(self) -> None:
        """Settle the ledgers. With no results stored, that frees the dollars and retries set aside."""
        self._submission.stage = Stage.COLLECTED
        await self._desk.save(self._submission, also=self._settle)

    def _enter(self, row: Row, result: Reply | Fault) -> None:
        books, tally = self._books, self._books.ledger.own
        if isinstance(result, Fault) and result.kind is FaultKind.FATAL:
            self.fatal = result
            return
        if row.attempts:
            tally.retries += 1
            books.by_bucket[row.bucket].failures -= not self._is_adopted  # it was counted last time
        else:
            tally.first_attempts += 1
        row.attempts += 1
        if isinstance(result, Reply):
            if problem := books.reply(row, result, self._route):
                books.fail(row, Outcome.QUARANTINED, problem)  # the next pass asks again
        elif result.kind in (FaultKind.REJECTED, FaultKind.BAD_REQUEST):
            books.reject(row, result)
        else:
            if result.kind in MAYBE_BILLED:
                tally.charged_usd += row.reserved_usd
            books.fail(row, Outcome.RETRYABLE, result)
            if self._is_adopted:  # not our failure, so our job sends the row afresh
                books.entry.failed_attempts[-1].job = self._submitting_job
                books.by_bucket[row.bucket].failures -= 1

    async def _commit(self) -> None:
        await self._desk.commit(self._books.turn_page())

    def _settle(self, connection: sa.Connection) -> None:
        step = self._desk.books
        if not self._reported:  # a transaction can be run again
            self._reported = True
            self._report_to(step)
        self._books.ledger.save(connection)
        step.save_totals(connection)

    def _report_to(self, step: Books) -> None:
        ledger, tally = self._books.ledger, self._books.ledger.own
        ledger.own = Tally(
            retries=tally.retries, charged_usd=tally.charged_usd, granted_usd=tally.charged_usd
        )
        tally.retries, tally.charged_usd = 0, 0.0
        _add(step.ledger.own, tally)
        for bucket, counts in self._books.by_bucket.items():
            _add(step.by_bucket[bucket], counts)
        step.examples += self._books.examples


def _add(total: Struct, more: Struct) -> None:
    for name in total.__struct_fields__:
        setattr(total, name, getattr(total, name) + getattr(more, name))
