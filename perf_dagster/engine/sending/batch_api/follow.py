"""Takes open submissions to their end, whoever made them: find, poll, collect, clean up."""

import asyncio
import time
from collections.abc import Callable

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.sending.batch_api.collect import Collection
from perf_dagster.engine.sending.batch_api.names import account_of, is_endpoint, shown_endpoint
from perf_dagster.engine.sending.batch_api.queue_limits import QueueLimits
from perf_dagster.engine.sending.batch_api.records import SubmissionRecords
from perf_dagster.engine.sending.batch_api.wait_budget import WaitBudget, batch_refused
from perf_dagster.engine.sending.control import Status, Timing
from perf_dagster.records import Fault, FaultKind
from perf_dagster.store import StoredBatch
from perf_dagster.store.ledger import Ledger
from perf_dagster.store.submissions import Instruction, Stage, Submission
from perf_dagster.wire import BatchCallError, BatchClient, BatchStatus

GIVE_UP = "to give it up and buy its rows again, run the job with forget_provider_batches: true."
ASK = f"Nothing was submitted again. Go back to the endpoint and key that submitted it, or, {GIVE_UP}"


class OutOfReachError(Exception):
    """Only the user can say what becomes of this submission."""


class Follower:
    def __init__(
        self,
        client: BatchClient,
        *,
        bound: BoundDefinition,
        stored: StoredBatch,
        records: SubmissionRecords,
        collection_of: Callable[[Submission], Collection],
        on_collected: Callable[[Ledger], None],
        queue: QueueLimits,
        submitting: WaitBudget,
        status: Status,
        timing: Timing,
    ) -> None:
        self._client, self._endpoint = client, bound.provider.endpoint
        self._submissions, self._warn, self._records = stored.submissions, stored.db.warn, records
        self._collection_of, self._on_collected = collection_of, on_collected
        self._queue, self._submitting, self._status, self._timing = queue, submitting, status, timing
        self._polling = WaitBudget(bound, status, f"Run again to pick the batch up or, {GIVE_UP}")
        self._failure: Fault | None = None  # of the last look, and likely to pass
        self._turned_away: list[tuple[Submission, Fault]] = []
        self._statuses: dict[str, BatchStatus] = {}
        self._sought_since: dict[str, float] = {}
        self._cancelled: set[str] = set()
        self._warned_of: set[str] = set()

    async def wait_for_one(self, awaited: set[str]) -> None:
        """Until one of these submissions is closed, or the step stops."""
        while self._status.error is None and not self._records.lease_lost:
            still_open = [
                submission for submission in await self.look(awaited) if submission.token in awaited
            ]
            if len(still_open) < len(awaited):
                break
            if self._failure is None:
                self._status.activity = self._describe(still_open)
            await self._polling.sleep(self._failure.retry_after_s if self._failure else None)
        self._status.activity = ""

    async def look(self, awaited: set[str]) -> list[Submission]:
        """Advance each submission that nobody else looks after. Returns those that are still open."""
        self._failure = None
        ours = await self._records.claim([submission.token for submission in await self._records.open()])
        # Read again: the last owner may have moved on between the listing and the claim.
        listed = await self._records.open()
        for submission in listed:
            if submission.token in ours and self._status.error is None:
                await self._try_to_advance(submission, is_awaited=submission.token in awaited)
        still_open = [submission for submission in listed if submission.stage is not Stage.CLOSED]
        if self._failure is None:
            self._polling.restore()
        else:
            self._polling.refused(self._failure)
        while self._turned_away:
            submission, fault = self._turned_away.pop()
            if not self._queue.full(submission.row_count, len(still_open)):
                self._submitting.refused(fault)
                await self._polling.sleep()
        return still_open

    def _describe(self, waited_for: list[Submission]) -> str:
        done = sum(status.done for s in waited_for if (status := self._statuses.get(s.token)))
        total = sum(submission.row_count for submission in waited_for)
        text = f"waiting for provider batches: {len(waited_for)} out, {done:,} of {total:,} requests done"
        if unsure := sum(submission.stage is Stage.CREATING for submission in waited_for):
            text += f"; finding out whether {unsure} of them got created"
        return text

    async def _try_to_advance(self, submission: Submission, *, is_awaited: bool) -> None:
        self._statuses.pop(submission.token, None)
        trouble = failure = None
        try:
            await self._advance(submission, is_awaited=is_awaited)
        except OutOfReachError as error:
            trouble = str(error)
        except BatchCallError as error:
            if error.fault.kind is FaultKind.FATAL:
                trouble = (
                    f"Provider batch {submission.provider_id or submission.token}: {error.fault.message}"
                )
            else:
                failure = error.fault
        may_forget = submission.instruction is Instruction.FORGET and submission.stage is not Stage.CLOSED
        # A fault that may pass does not show that the batch is out of reach, until it outlasts the budget.
        if may_forget and (failure is None or self._polling.is_spent):
            await self._forget(submission)
        elif failure:
            self._failure = failure
        elif trouble and is_awaited:
            self._status.stop(f"{trouble} {ASK}")
        elif trouble and submission.token not in self._warned_of:
            self._warned_of.add(submission.token)
            self._warn(f"{trouble} {ASK}")

    async def _advance(self, submission: Submission, *, is_awaited: bool) -> None:
        may_be_running = submission.stage in (Stage.CREATING, Stage.SUBMITTED)
        same_endpoint = is_endpoint(submission.endpoint, self._endpoint)
        if may_be_running and not same_endpoint:
            raise OutOfReachError(
                f"Some rows are out in a provider batch of {shown_endpoint(submission.endpoint)}."
            )
        if submission.stage is Stage.CREATING:
            await self._find(submission)
        status = await self._poll(submission) if submission.stage is Stage.SUBMITTED else None
        if submission.stage is Stage.PREPARED or (status and status.ended):
            await self._collect(submission, status, is_awaited=is_awaited)
        if submission.stage is Stage.COLLECTED:
            if same_endpoint:
                await self._clean_up(submission, status)
            await self._records.close(submission)

    async def _find(self, submission: Submission) -> None:
        # Counted from our first look: the call to create it may have gone on until just before.
        sought_s = time.monotonic() - self._sought_since.setdefault(submission.token, time.monotonic())
        known = await asyncio.to_thread(self._submissions.known_provider_ids)
        found = await self._client.find(
            submission.token, submission.file_id, submission.row_count, submission.changed_at, known
        )
        if found.batch_id is not None:
            submission.provider_id, submission.stage = found.batch_id, Stage.SUBMITTED
            await self._records.save(submission)
        elif not found.undecided and submission.account != account_of(self._endpoint, submission.token):
            raise OutOfReachError("A provider batch may have been created with another API key or headers.")
        elif not found.undecided and sought_s > self._timing.listing_lag_s:
            submission.stage = Stage.PREPARED

    async def _poll(self, submission: Submission) -> BatchStatus:
        id = str(submission.provider_id)
        if submission.instruction is Instruction.CANCEL and id not in self._cancelled:
            await self._client.cancel(id)
            self._cancelled.add(id)
        status = self._statuses[submission.token] = await self._client.status(id)
        if status.total and status.rejection is None:  # past validation, so the provider has taken it
            self._submitting.restore()
        return status

    async def _collect(self, submission: Submission, status: BatchStatus | None, *, is_awaited: bool) -> None:
        collection = await asyncio.to_thread(self._collection_of, submission)
        fault = status.rejection if status else None
        if status is not None and fault is None:
            fault = await collection.store_results(self._client, status)
            self._queue.accepted()
        await collection.finish(self._records)
        self._on_collected(collection.ledger)
        if fault and fault.kind is FaultKind.THROTTLED:
            self._turned_away.append((submission, fault))
        elif fault and is_awaited:
            self._status.stop(batch_refused(fault))

    async def _clean_up(self, submission: Submission, status: BatchStatus | None) -> None:
        try:
            if status is None and submission.provider_id is not None:
                status = await self._client.status(submission.provider_id)
            await self._client.clean_up(submission.token, submission.file_id, status)
        except BatchCallError as error:
            # The answers are safe, and the provider expires its files by itself.
            if error.status != 404:
                self._warn(f"Could not delete a batch's files at the provider: {error}")

    async def _forget(self, submission: Submission) -> None:
        """A batch that turns out to be running normally is being paid for, so it is kept."""
        status = self._statuses.get(submission.token)
        if status and not status.ended and not status.state.startswith("cancel"):
            await asyncio.to_thread(self._submissions.drop_instruction, submission)
        else:
            # What it had of the cost cap stays taken: it may be billed.
            await self._records.close(submission)
