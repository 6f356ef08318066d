"""Packs rows into provider batches. Each step is recorded before it is taken."""

import asyncio
import uuid

from msgspec import convert

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.sending.batch_api.admit import Admission
from perf_dagster.engine.sending.batch_api.names import account_of, custom_id, endpoint_of
from perf_dagster.engine.sending.batch_api.queue_limits import QueueLimits
from perf_dagster.engine.sending.batch_api.records import SubmissionRecords
from perf_dagster.engine.sending.control import Status, Timing, Writer
from perf_dagster.engine.sending.cost_cap import NO_BOUND, set_upper_bound
from perf_dagster.engine.sending.feed import Feed
from perf_dagster.engine.sending.recorder import Recorder
from perf_dagster.engine.sending.rows import Route, Row
from perf_dagster.policy.row_state import RowEvent
from perf_dagster.records import BatchError, Fault, FaultKind, Problem
from perf_dagster.store.submissions import LeaseLostError, Stage, Submission, SubmittedRow
from perf_dagster.wire import BatchCallError, BatchClient

# A batch is built in memory, so ours are smaller than the providers allow.
MAX_BATCH_BYTES = 48 * 2**20

_CERTAINLY_REFUSED = set(range(400, 499)) - {408, 409}
_TOO_LARGE = 413


class Submitter:
    """One pass. Rows that there is no room, retry or money for yet are left to a later one."""

    def __init__(
        self,
        bound: BoundDefinition,
        client: BatchClient,
        feed: Feed,
        route: Route,
        *,
        period: str,
        admission: Admission,
        records: SubmissionRecords,
        recorder: Recorder,
        queue: QueueLimits,
        writer: Writer,
        status: Status,
        timing: Timing,
    ) -> None:
        self.left_some = False
        self.refusal: Fault | None = None  # one that sending less does not get round
        self._endpoint = bound.provider.endpoint
        self._is_capped = bound.definition.max_cost_usd is not None
        self._client, self._feed, self._route, self._period = client, feed, route, period
        self._admission, self._records, self._recorder, self._queue = admission, records, recorder, queue
        self._writer, self._status, self._timing = writer, status, timing
        self._start_batch()

    async def run(self) -> None:
        feed = self._feed
        while not feed.exhausted and self._may_go_on():
            for row in await feed.more():
                if self._may_go_on():
                    await self._add(row)
            if feed.blocked:
                await self._submit()  # whoever holds the rest may be waiting for these
                await asyncio.sleep(self._timing.check_in_s)
            await self._save_failures()
        await self._submit()
        await self._save_failures()

    def _start_batch(self) -> None:
        self._token = uuid.uuid4().hex
        self._rows: list[Row] = []
        self._lines: dict[bytes, bytes] = {}
        self._bytes = 0

    def _may_go_on(self) -> bool:
        return self._status.error is None and not self.left_some and not self._records.lease_lost

    async def _add(self, row: Row) -> None:
        if self._is_capped and not set_upper_bound(row, self._client.builder, self._route):
            self._recorder.fail(row, RowEvent.REFUSED, NO_BOUND)
            return
        try:
            line = self._line(row)
        except BatchError as error:
            self._recorder.fail(row, RowEvent.REFUSED, Problem("cannot_encode", str(error)))
            return
        too_large = self._bytes + len(line) > min(MAX_BATCH_BYTES, self._client.max_bytes)
        if self._rows and (too_large or len(self._rows) >= self._queue.rows):
            await self._submit()
            line = self._line(row)
        row.prompt, row.files = b"", None
        self._rows.append(row)
        self._lines[row.id] = line
        self._bytes += len(line)

    def _line(self, row: Row) -> bytes:
        return self._client.line(custom_id(self._token, row), row.prompt, row.files or {})

    async def _save_failures(self) -> None:
        if self._recorder.has_finished_rows:
            results = self._recorder.take()
            await self._writer.run(self._recorder.save, results)
            self._feed.finish(results.finished)
        await self._feed.release()

    async def _submit(self) -> None:
        feed, token, packed, lines = self._feed, self._token, self._rows, self._lines
        self._start_batch()
        if not packed or not self._may_go_on():
            return
        rows, no_retry = await self._admission.admit(token, packed, len(await self._records.open()))
        feed.finish(no_retry)
        self.left_some = len(rows) + len(no_retry) < len(packed)
        if not rows:
            return
        endpoint, account = endpoint_of(self._endpoint), account_of(self._endpoint, token)
        submission = Submission(token, self._route.origin, endpoint, account, len(rows), period=self._period)
        await self._records.claim([token])
        await self._records.save(submission, convert(rows, list[SubmittedRow], from_attributes=True))
        feed.own_submissions.add(token)
        feed.awaited.add(token)
        try:
            await self._create(submission, [lines[row.id] for row in rows])
        except BatchCallError as error:
            await self._refused(submission, error)
            if error.status == _TOO_LARGE and len(rows) == 1:
                self._recorder.fail(rows[0], RowEvent.REFUSED, error.fault)
                return
        feed.hand_over(rows)

    async def _create(self, submission: Submission, lines: list[bytes]) -> None:
        """Whatever goes wrong here, the stage in the store says what the follow-up has to find out."""
        submission.file_id = await self._client.upload(submission.token, lines)
        if self._status.error is None:
            submission.stage = Stage.CREATING
            await self._records.save(submission)
            if not self._records.lease_holds:
                raise LeaseLostError
            submission.provider_id = await self._client.create(submission.token, submission.file_id, lines)
            submission.stage = Stage.SUBMITTED
        await self._records.save(submission)

    async def _refused(self, submission: Submission, error: BatchCallError) -> None:
        fault = error.fault
        self.left_some = True
        if fault.kind is FaultKind.UNREACHABLE or error.status in _CERTAINLY_REFUSED:
            submission.stage = Stage.PREPARED
            await self._records.save(submission)
        if error.status == _TOO_LARGE:
            self._queue.too_large(submission.row_count)
            return
        if error.status == 429 and fault.kind is FaultKind.THROTTLED:
            others_out = len(await self._records.open()) - 1
            # With nothing of ours in the queue, a stated wait points to a rate limit, not to the size.
            if (others_out or not fault.retry_after_s) and self._queue.full(submission.row_count, others_out):
                return
        self.refusal = fault
