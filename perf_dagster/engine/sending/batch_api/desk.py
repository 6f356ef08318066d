"""What submitting and following share, for as long as one lease holds."""

import asyncio
from collections.abc import Callable

import sqlalchemy as sa

from perf_dagster.engine.sending.batch_api.patience import Patience
from perf_dagster.engine.sending.batch_api.room import Room
from perf_dagster.engine.sending.books import Books, Entry
from perf_dagster.engine.sending.work import Work
from perf_dagster.records import Fault
from perf_dagster.store.leases import Lease
from perf_dagster.store.submissions import Submission, SubmittedRow
from perf_dagster.wire import BatchClient


class Desk:
    def __init__(self, work: Work, lease: Lease, books: Books, client: BatchClient) -> None:
        self.work = work
        self.lease = lease
        self.books = books
        self.client = client
        self.submissions = work.batch.stored.submissions
        self.room = Room(client.max_requests)
        self.patience = Patience(work, 'Run again when it takes new batches, or use delivery="live".')

    async def open_submissions(self) -> list[Submission]:
        return await asyncio.to_thread(self.submissions.open)

    async def save(
        self,
        submission: Submission,
        rows: list[SubmittedRow] | None = None,
        also: Callable[[sa.Connection], None] | None = None,
    ) -> None:
        await self.work.write(self.submissions.save_if_held, self.lease, submission, rows, also)

    async def commit(self, entry: Entry) -> None:
        db = self.work.batch.store.db
        await self.work.write(db.write, lambda connection: self.books.save(connection, entry, self.lease))

    def stop_at_refusal(self, fault: Fault) -> None:
        self.work.stop(f"The provider refused the batch ({fault.cause}): {fault.message} No row is blamed.")
