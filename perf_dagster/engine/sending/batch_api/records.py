"""The store's record of provider batches, as the holder of one lease reads and changes it."""

import asyncio
from collections.abc import Sequence

from perf_dagster.engine.sending.control import Writer
from perf_dagster.store import StoredBatch
from perf_dagster.store.leases import Lease
from perf_dagster.store.ledger import Ledger
from perf_dagster.store.submissions import Stage, Submission, SubmittedRow


class SubmissionRecords:
    def __init__(self, stored: StoredBatch, lease: Lease, writer: Writer) -> None:
        self._batch = stored.id
        self._submissions = stored.submissions
        self._lease = lease
        self._writer = writer

    @property
    def lease_lost(self) -> bool:
        return self._lease.lost

    @property
    def lease_holds(self) -> bool:
        return self._lease.holds

    async def open(self) -> list[Submission]:
        return await asyncio.to_thread(self._submissions.open)

    async def claim(self, tokens: Sequence[str]) -> set[str]:
        """Those that nobody else looks after, which are now ours."""
        won = await asyncio.to_thread(self._lease.claim, self._batch, [_scope(token) for token in tokens])
        return {token for token in tokens if _scope(token) in won}

    async def save(
        self, submission: Submission, rows: list[SubmittedRow] | None = None, settle: Sequence[Ledger] = ()
    ) -> None:
        await self._writer.run(self._submissions.save_if_held, self._lease, submission, rows, settle)

    async def close(self, submission: Submission) -> None:
        submission.stage = Stage.CLOSED
        await self.save(submission, [])
        await asyncio.to_thread(self._lease.release, self._batch, [_scope(submission.token)])


def _scope(token: str) -> bytes:
    return f"submission:{token}".encode()
