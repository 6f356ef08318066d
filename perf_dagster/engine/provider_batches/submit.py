"""Packs rows into provider batches. Each step is recorded before it is taken."""

import asyncio
import math
import uuid

from msgspec import convert

from perf_dagster.engine.provider_batches.account import account_of, endpoint_of, scope_of
from perf_dagster.engine.sending.allowance import NO_BOUND, set_upper_bound, stop_at_cap
from perf_dagster.engine.sending.books import Books
from perf_dagster.engine.sending.feed import Feed
from perf_dagster.engine.sending.work import Route, Row, Work
from perf_dagster.records import BatchError, Fault, FaultKind, Problem
from perf_dagster.store.leases import Lease
from perf_dagster.store.submissions import LeaseLostError, Stage, Submission, SubmittedRow
from perf_dagster.wire import BatchCallError, BatchClient

# A batch is built in memory, so ours are smaller than the providers allow.
MAX_BATCH_BYTES = 48 * 2**20
BLOCKED_POLL_S = 0.25


class Room:
    """How much the provider's queue takes, as learnt from the batches that it turns away."""

    def __init__(self, client: BatchClient) -> None:
        self.rows = client.max_requests
        self.batches = math.inf

    def shrink(self, turned_away: Submission, still_open: int) -> None:
        self.batches = max(1, still_open)
        if not still_open:
            self.rows = max(1, min(self.rows, turned_away.row_count // 2))


class Submitter:
    """One pass. Rows that there is no room, retry or money for yet are left to a later one."""

    def __init__(
        self,
        work: Work,
        lease: Lease,
        books: Books,
        feed: Feed,
        client: BatchClient,
        route: Route,
        room: Room,
    ) -> None:
        self.left_some = False
        self.refusal: Fault | None = None
        self._work = work
        self._lease = lease
        self._books = books
        self._feed = feed
        self._client = client
        self._route = route
        self._room = room
        self._submissions = work.batch.stored.submissions
        self._token = uuid.uuid4().hex
        self._rows: list[Row] = []
        self._lines: list[bytes] = []
        self._bytes = 0

    async def run(self) -> None:
        feed = self._feed
        while not feed.exhausted and self._may_go_on():
            for row in await self._affordable(await feed.more()):
                if self._may_go_on():
                    await self._add(row)
            if feed.blocked:
                await self._submit()  # whoever holds the rest may be waiting for these
                await asyncio.sleep(BLOCKED_POLL_S)
            await self._commit()
        if self._may_go_on():
            await self._submit()
        await self._commit()

    def _may_go_on(self) -> bool:
        return self._work.error is None and not self.left_some and not self._lease.lost

    async def _affordable(self, rows: list[Row]) -> list[Row]:
        """First attempts, and as many retries as the pool has."""
        again = [row for row in rows if row.attempts]
        ledger, budget = self._work.ledger, self._work.definition.retries
        granted = await self._work.write(ledger.take_retries, len(again), budget) if again else 0
        self._feed.finish(again[granted:])
        return [row for row in rows if not row.attempts] + again[:granted]

    async def _add(self, row: Row) -> None:
        capped = self._work.definition.max_cost_usd is not None
        if capped and not set_upper_bound(row, self._client.builder, self._route):
            self._books.reject(row, NO_BOUND)
            return
        try:
            line = self._line(row)
        except BatchError as error:
            self._books.reject(row, Problem("cannot_encode", str(error)))
            return
        too_large = self._bytes + len(line) > min(MAX_BATCH_BYTES, self._client.max_bytes)
        if self._rows and (too_large or len(self._rows) >= self._room.rows):
            await self._submit()
            line = self._line(row)
        row.prompt, row.files = b"", None
        self._rows.append(row)
        self._lines.append(line)
        self._bytes += len(line)

    def _line(self, row: Row) -> bytes:
        return self._client.line(f"{self._token}-{len(self._rows)}", row.prompt, row.files or {})

    async def _commit(self) -> None:
        entry = self._books.turn_page()
        if entry.finished:
            db = self._work.batch.store.db
            await self._work.write(
                db.write, lambda connection: self._books.save(connection, entry, self._lease)
            )
            self._feed.finish(entry.finished)
        await self._feed.release()

    async def _submit(self) -> None:
        token, rows, lines = self._token, self._rows, self._lines
        self._token, self._rows, self._lines, self._bytes = uuid.uuid4().hex, [], [], 0
        if not rows:
            return
        open_batches = len(await asyncio.to_thread(self._submissions.open))
        count = await self._within_cap(token, rows, open_batches) if open_batches < self._room.batches else 0
        self.left_some = count < len(rows)
        if not count:
            return
        endpoint = self._work.batch.provider.endpoint
        submission = Submission(
            token, self._route.origin, endpoint_of(endpoint), account_of(endpoint, token), count
        )
        await asyncio.to_thread(self._lease.claim, self._work.batch.stored.id, [scope_of(token)])
        await self._save(submission, convert(rows[:count], list[SubmittedRow], from_attributes=True))
        self._feed.own_submissions.add(token)
        self._feed.awaited.add(token)
        self._feed.hand_over(rows[:count])
        await self._create(submission, lines[:count])

    async def _within_cap(self, token: str, rows: list[Row], open_batches: int) -> int:
        """How many of the rows fit under the cost cap. It stays reserved until they are collected."""
        work, cap = self._work, self._work.definition.max_cost_usd
        if cap is None:
            return len(rows)
        ledger = work.batch.stored.ledger(work.job, token)
        least, most = rows[0].reserved_usd, math.fsum(row.reserved_usd for row in rows)
        grant = await work.write(ledger.reserve, cap=cap, keep=0, least=least, most=most)
        if grant.usd >= most:
            return len(rows)
        if not grant.usd and not open_batches and not grant.others_may_return_some:
            stop_at_cap(work, least)
        left = grant.usd
        return next(
            (count for count, row in enumerate(rows) if (left := left - row.reserved_usd) < 0), len(rows) - 1
        )

    async def _create(self, submission: Submission, lines: list[bytes]) -> None:
        """Whatever goes wrong here, the stage in the store says what the follow-up has to find out."""
        try:
            submission.file_id = await self._client.upload(submission.token, lines)
            if self._work.error is not None:
                return
            submission.stage = Stage.CREATING
            await self._save(submission)
            if not self._lease.holds:
                raise LeaseLostError
            submission.provider_id = await self._client.create(submission.token, submission.file_id, lines)
            submission.stage = Stage.SUBMITTED
        except BatchCallError as error:
            self.left_some, self.refusal = True, error.fault
            if error.fault.kind is FaultKind.UNREACHABLE or (error.status or 0) in _CERTAINLY_REFUSED:
                submission.stage = Stage.PREPARED
            if error.status == 413 or (
                error.fault.kind is FaultKind.THROTTLED and error.fault.retry_after_s is None
            ):
                self._room.shrink(submission, len(await asyncio.to_thread(self._submissions.open)) - 1)
            elif error.fault.kind in (FaultKind.FATAL, FaultKind.BAD_REQUEST, FaultKind.REJECTED):
                self._work.stop(
                    f"The provider refused the batch ({error.fault.cause}): {error.fault.message}"
                )
        await self._save(submission)

    async def _save(self, submission: Submission, rows: list[SubmittedRow] | None = None) -> None:
        await self._work.write(self._submissions.save_if_held, self._lease, submission, rows)


_CERTAINLY_REFUSED = set(range(400, 499)) - {408, 409}
