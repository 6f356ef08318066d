"""Puts rows into provider batches. Each step is recorded before it is taken."""

import asyncio
import uuid
from collections import deque
from itertools import chain

from msgspec import convert

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.sending.batch_api.admit import Admission
from perf_dagster.engine.sending.batch_api.names import account_of, custom_id, endpoint_of
from perf_dagster.engine.sending.batch_api.queue_limits import QueueLimits
from perf_dagster.engine.sending.batch_api.records import SubmissionRecords
from perf_dagster.engine.sending.control import Status, Timing, Writer
from perf_dagster.engine.sending.cost_cap import NO_BOUND, set_upper_bounds
from perf_dagster.engine.sending.feed import Feed
from perf_dagster.engine.sending.recorder import Recorder
from perf_dagster.engine.sending.rows import Call, Route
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
        pack_client: BatchClient | None,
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
        self._packer, self._pack_client = bound.packer, pack_client
        self._is_capped = bound.definition.max_cost_usd is not None
        self._client, self._feed, self._route, self._period = client, feed, route, period
        self._admission, self._records, self._recorder, self._queue = admission, records, recorder, queue
        self._writer, self._status, self._timing = writer, status, timing
        self._start_batch()

    async def run(self) -> None:
        feed = self._feed
        while not feed.exhausted and self._may_go_on():
            rows = deque(await feed.more())
            while rows and self._may_go_on():
                await self._add(self._packer.take(rows) if self._packer else [rows.popleft()])
            if feed.blocked:
                await self._submit()  # whoever holds the rest may be waiting for these
                await asyncio.sleep(self._timing.check_in_s)
            await self._save_failures()
        await self._submit()
        await self._save_failures()

    def _start_batch(self) -> None:
        self._token = uuid.uuid4().hex
        self._calls: list[Call] = []
        self._lines: dict[bytes, bytes] = {}
        self._bytes = 0

    def _may_go_on(self) -> bool:
        return self._status.error is None and not self.left_some and not self._records.lease_lost

    async def _add(self, call: Call) -> None:
        first, client, prompt = call[0], self._client, call[0].prompt
        if len(call) > 1 and self._packer and self._pack_client:
            client, prompt = self._pack_client, self._packer.prompt(call)
        if self._is_capped and not set_upper_bounds(call, [prompt], client.builder, self._route):
            self._refuse(call, NO_BOUND)
            return
        try:
            line = client.line(custom_id(self._token, first), prompt, first.files or {})
        except BatchError as error:
            self._refuse(call, Problem("cannot_encode", str(error)))
            return
        too_large = self._bytes + len(line) > min(MAX_BATCH_BYTES, client.max_bytes)
        if self._calls and (too_large or len(self._calls) >= self._queue.rows):
            await self._submit()
            line = client.line(custom_id(self._token, first), prompt, first.files or {})
        for row in call:
            row.prompt, row.files, row.follows = b"", None, row is not first
        self._calls.append(call)
        self._lines[first.id] = line
        self._bytes += len(line)

    def _refuse(self, call: Call, why: Fault | Problem) -> None:
        for row in call:
            self._recorder.fail(row, RowEvent.REFUSED, why)

    async def _save_failures(self) -> None:
        if self._recorder.has_finished_rows:
            results = self._recorder.take()
            await self._writer.run(self._recorder.save, results)
            self._feed.finish(results.finished)
        await self._feed.release()

    async def _submit(self) -> None:
        feed, token, ready, lines = self._feed, self._token, self._calls, self._lines
        self._start_batch()
        if not ready or not self._may_go_on():
            return
        calls, no_retry = await self._admission.admit(token, ready, len(await self._records.open()))
        feed.finish([*chain.from_iterable(no_retry)])
        self.left_some = len(calls) + len(no_retry) < len(ready)
        if not calls:
            return
        rows = [*chain.from_iterable(calls)]
        endpoint, account = endpoint_of(self._endpoint), account_of(self._endpoint, token)
        submission = Submission(token, self._route.origin, endpoint, account, len(calls), period=self._period)
        await self._records.claim([token])
        await self._records.save(submission, convert(rows, list[SubmittedRow], from_attributes=True))
        feed.own_submissions.add(token)
        feed.awaited.add(token)
        try:
            await self._create(submission, [lines[call[0].id] for call in calls])
        except BatchCallError as error:
            await self._refused(submission, error)
            if error.status == _TOO_LARGE and len(calls) == 1:
                self._refuse(rows, error.fault)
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
