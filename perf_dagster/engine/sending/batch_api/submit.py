"""Packs rows into provider batches. Each step is recorded before it is taken."""

import asyncio
import uuid

from msgspec import convert

from perf_dagster.engine.sending.allowance import NO_BOUND, set_upper_bound
from perf_dagster.engine.sending.batch_api.admit import Admission
from perf_dagster.engine.sending.batch_api.desk import Desk
from perf_dagster.engine.sending.batch_api.names import account_of, custom_id, endpoint_of, scope_of
from perf_dagster.engine.sending.feed import Feed
from perf_dagster.engine.sending.work import Route, Row
from perf_dagster.records import BatchError, Fault, FaultKind, Problem
from perf_dagster.store.submissions import LeaseLostError, Stage, Submission, SubmittedRow
from perf_dagster.wire import BatchCallError

# A batch is built in memory, so ours are smaller than the providers allow.
MAX_BATCH_BYTES = 48 * 2**20
BLOCKED_POLL_S = 0.25

_CERTAINLY_REFUSED = set(range(400, 499)) - {408, 409}
_TOO_LARGE = 413


class Submitter:
    """One pass. Rows that there is no room, retry or money for yet are left to a later one."""

    def __init__(self, desk: Desk, feed: Feed, route: Route) -> None:
        self.left_some = False
        self.refusal: Fault | None = None  # one that sending less does not get round
        self._desk = desk
        self._work = desk.work
        self._feed = feed
        self._route = route
        self._start_batch()

    async def run(self) -> None:
        feed = self._feed
        while not feed.exhausted and self._may_go_on():
            for row in await feed.more():
                if self._may_go_on():
                    await self._add(row)
            if feed.blocked:
                await self._submit()  # whoever holds the rest may be waiting for these
                await asyncio.sleep(BLOCKED_POLL_S)
            await self._commit()
        await self._submit()
        await self._commit()

    def _start_batch(self) -> None:
        self._token = uuid.uuid4().hex
        self._rows: list[Row] = []
        self._lines: dict[bytes, bytes] = {}
        self._bytes = 0

    def _may_go_on(self) -> bool:
        return self._work.error is None and not self.left_some and not self._desk.lease.lost

    async def _add(self, row: Row) -> None:
        desk = self._desk
        capped = self._work.definition.max_cost_usd is not None
        if capped and not set_upper_bound(row, desk.client.builder, self._route):
            desk.books.reject(row, NO_BOUND)
            return
        try:
            line = self._line(row)
        except BatchError as error:
            desk.books.reject(row, Problem("cannot_encode", str(error)))
            return
        too_large = self._bytes + len(line) > min(MAX_BATCH_BYTES, desk.client.max_bytes)
        if self._rows and (too_large or len(self._rows) >= desk.room.rows):
            await self._submit()
            line = self._line(row)
        row.prompt, row.files = b"", None
        self._rows.append(row)
        self._lines[row.id] = line
        self._bytes += len(line)

    def _line(self, row: Row) -> bytes:
        return self._desk.client.line(custom_id(self._token, row), row.prompt, row.files or {})

    async def _commit(self) -> None:
        entry = self._desk.books.turn_page()
        if entry.finished:
            await self._desk.commit(entry)
            self._feed.finish(entry.finished)
        await self._feed.release()

    async def _submit(self) -> None:
        desk, feed, token, packed, lines = self._desk, self._feed, self._token, self._rows, self._lines
        self._start_batch()
        if not packed or not self._may_go_on():
            return
        admission = Admission(desk, token)
        rows = await admission.admit(packed)
        feed.finish(admission.no_retry)
        self.left_some = len(rows) + len(admission.no_retry) < len(packed)
        if not rows:
            return
        endpoint = self._work.batch.provider.endpoint
        submission = Submission(
            token, self._route.origin, endpoint_of(endpoint), account_of(endpoint, token), len(rows)
        )
        await asyncio.to_thread(desk.lease.claim, self._work.batch.stored.id, [scope_of(token)])
        await desk.save(submission, convert(rows, list[SubmittedRow], from_attributes=True))
        feed.own_submissions.add(token)
        feed.awaited.add(token)
        try:
            await self._create(submission, [lines[row.id] for row in rows])
        except BatchCallError as error:
            await self._refused(submission, error)
            if error.status == _TOO_LARGE and len(rows) == 1:
                desk.books.reject(rows[0], error.fault)
                return
        feed.hand_over(rows)

    async def _create(self, submission: Submission, lines: list[bytes]) -> None:
        """Whatever goes wrong here, the stage in the store says what the follow-up has to find out."""
        desk = self._desk
        submission.file_id = await desk.client.upload(submission.token, lines)
        if self._work.error is None:
            submission.stage = Stage.CREATING
            await desk.save(submission)
            if not desk.lease.holds:
                raise LeaseLostError
            submission.provider_id = await desk.client.create(submission.token, submission.file_id, lines)
            submission.stage = Stage.SUBMITTED
        await desk.save(submission)

    async def _refused(self, submission: Submission, error: BatchCallError) -> None:
        desk, fault = self._desk, error.fault
        self.left_some = True
        if fault.kind is FaultKind.UNREACHABLE or error.status in _CERTAINLY_REFUSED:
            submission.stage = Stage.PREPARED
            await desk.save(submission)
        if error.status == _TOO_LARGE:
            desk.room.too_large(submission.row_count)
            return
        if error.status == 429 and fault.kind is FaultKind.THROTTLED:
            others_out = len(await desk.open_submissions()) - 1
            # With nothing of ours in the queue, a stated wait points to a rate limit, not to the size.
            if (others_out or not fault.retry_after_s) and desk.room.full(submission.row_count, others_out):
                return
        self.refusal = fault
