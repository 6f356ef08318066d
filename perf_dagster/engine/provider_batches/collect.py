"""Stores the results of a provider batch that has ended. It is safe to repeat from the start."""

import asyncio
from contextlib import aclosing

from msgspec import convert

from perf_dagster.engine.sending.books import Books
from perf_dagster.engine.sending.calls import MAYBE_BILLED
from perf_dagster.engine.sending.work import Route, Row, Work
from perf_dagster.records import Fault, FaultKind, Outcome, Reply
from perf_dagster.store.leases import Lease
from perf_dagster.store.submissions import Stage, Submission
from perf_dagster.wire import BatchClient, BatchStatus

NO_RESULT = Fault(FaultKind.PASSING, "no_result", "The provider's batch ended with no result for this row.")


class Collection:
    """Attempts and spending go to the ledger of the job that submitted the batch."""

    def __init__(self, work: Work, lease: Lease, submission: Submission) -> None:
        batch = work.batch
        origin = batch.stored.answers.origins()[submission.origin]
        self.fatal: Fault | None = None
        self._work = work
        self._lease = lease
        self._submission = submission
        self._route = Route(submission.origin, origin.output_cap, batch.pricer(origin.model, True))
        self._books = Books(work, batch.stored.ledger(origin.job, submission.token), origin.job)

    async def store_results(self, client: BatchClient, status: BatchStatus) -> None:
        submitted = await asyncio.to_thread(self._work.batch.stored.submissions.rows, self._submission)
        rows = convert(submitted, list[Row], from_attributes=True)
        unaccounted = {f"{self._submission.token}-{index}": row for index, row in enumerate(rows)}
        async with aclosing(client.results(status)) as pieces:
            async for piece in pieces:
                for custom_id, result in piece:
                    if row := unaccounted.pop(custom_id, None):
                        self._enter(row, result)
                await self._commit()
        for row in unaccounted.values():
            self._enter(row, NO_RESULT)
        await self._commit()

    async def finish(self) -> None:
        """Settle the ledger. With no results stored, that just frees what was reserved."""
        self._submission.stage = Stage.COLLECTED
        submissions = self._work.batch.stored.submissions
        await self._work.write(
            submissions.save_if_held, self._lease, self._submission, also=self._books.save_totals
        )

    def _enter(self, row: Row, result: Reply | Fault) -> None:
        books = self._books
        if isinstance(result, Fault) and result.kind is FaultKind.FATAL:
            self.fatal = result
            return
        books.ledger.own.first_attempts += row.attempts == 0
        row.attempts += 1
        if isinstance(result, Reply):
            if problem := books.reply(row, result, self._route):
                books.fail(row, Outcome.QUARANTINED, problem)  # the next pass asks again
        elif result.kind in (FaultKind.REJECTED, FaultKind.BAD_REQUEST):
            books.reject(row, result)
        else:
            if result.kind in MAYBE_BILLED:
                books.ledger.own.charged_usd += row.reserved_usd
            books.fail(row, Outcome.RETRYABLE, result)

    async def _commit(self) -> None:
        entry, db = self._books.turn_page(), self._work.batch.store.db
        await self._work.write(db.write, lambda connection: self._books.save(connection, entry, self._lease))
