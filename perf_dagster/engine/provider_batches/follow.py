"""Takes open submissions to their end, whoever made them: find, poll, collect, clean up."""

import asyncio
import time

from perf_dagster.engine.provider_batches.account import account_of, endpoint_of, scope_of
from perf_dagster.engine.provider_batches.collect import Collection
from perf_dagster.engine.provider_batches.submit import Room
from perf_dagster.engine.sending.work import Work
from perf_dagster.records import Fault, FaultKind
from perf_dagster.store.leases import Lease
from perf_dagster.store.submissions import Stage, Submission, Wish
from perf_dagster.wire import BatchCallError, BatchClient, BatchStatus

# A batch that the provider does not list this long after we asked for it was never created.
LISTING_LAG_S = 60.0

ASK = (
    "Nothing was submitted again. Go back to the endpoint and key that submitted it, or, to give it up "
    "and buy its rows again, run the plan with forget_provider_batches: true."
)


class Follower:
    def __init__(self, work: Work, lease: Lease, client: BatchClient, room: Room) -> None:
        self._work = work
        self._lease = lease
        self._client = client
        self._room = room
        self._stored = work.batch.stored
        self._endpoint = work.batch.provider.endpoint
        self._failing_since: float | None = None
        self._cancelling: set[str] = set()
        self._turned_away: list[Submission] = []
        self._statuses: dict[str, BatchStatus] = {}

    async def wait_for_one(self, awaited: set[str]) -> None:
        """Until one of these submissions is closed, or the step stops."""
        work = self._work
        while work.error is None and not self._lease.lost:
            still_open = await self.look(awaited)
            if self._cancelling and not still_open:
                work.stop("The provider's batches were cancelled, as asked.")
            if len(still_open) < len(awaited) and not self._cancelling:
                return
            statuses = [self._statuses[token] for token in still_open if token in self._statuses]
            done, total = sum(s.done for s in statuses), sum(s.total for s in statuses)
            work.activity = f"waiting for {len(still_open)} provider batches: {done:,} of {total:,} rows done"
            await self.rest()

    async def rest(self, seconds: float | None = None) -> None:
        until = time.monotonic() + (seconds or self._work.batch.provider.poll_interval_s)
        while self._work.error is None and (left := until - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 0.1))

    async def look(self, awaited: set[str]) -> set[str]:
        """Advance each submission that nobody else looks after. Returns the awaited ones still open."""
        listed = await asyncio.to_thread(self._stored.submissions.open)
        scopes = [scope_of(submission.token) for submission in listed]
        ours = await asyncio.to_thread(self._lease.claim, self._stored.id, scopes) if scopes else []
        still_open = set()
        # Read again: the last owner may have moved on between the listing and the claim.
        for submission in await asyncio.to_thread(self._stored.submissions.open) if scopes else ():
            if scope_of(submission.token) in ours and self._work.error is None:
                await self._try_to_advance(submission, is_awaited=submission.token in awaited)
            if submission.stage is not Stage.CLOSED:
                still_open.add(submission.token)
        while self._turned_away:
            self._room.shrink(self._turned_away.pop(), len(still_open))
        return still_open & awaited

    def note_failure(self, fault: Fault) -> None:
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        if now - self._failing_since >= self._work.definition.wait_budget.total_seconds():
            self._work.stop(
                f"The Batch API has refused us for wait_budget={self._work.definition.wait_budget} "
                f"({fault.cause}): {fault.message}"
            )

    async def _try_to_advance(self, submission: Submission, *, is_awaited: bool) -> None:
        try:
            trouble = await self._advance(submission)
        except BatchCallError as error:
            if error.fault.kind is not FaultKind.FATAL:
                self.note_failure(error.fault)
                return
            trouble = (
                f"Provider batch {submission.provider_id or submission.token}: {error.fault.message} {ASK}"
            )
        if trouble and is_awaited:
            self._work.stop(trouble)

    async def _advance(self, submission: Submission) -> str | None:
        """Returns what stands in the way, if only the user can remove it."""
        status = trouble = None
        if submission.wish is Wish.FORGET:
            await (await self._collection(submission)).finish()
            await self._close(submission)
            return None
        if submission.endpoint != endpoint_of(self._endpoint):
            return f"Some rows are out in a provider batch of {submission.endpoint}. {ASK}"
        if submission.stage is Stage.CREATING:
            trouble = await self._find(submission)
        if submission.stage is Stage.SUBMITTED:
            status = await self._poll(submission)
        if submission.stage is Stage.PREPARED or (status and status.ended):
            trouble = await self._collect(submission, status)
        if submission.stage is Stage.COLLECTED:
            await self._clean_up(submission, status)
            await self._close(submission)
        return trouble

    async def _find(self, submission: Submission) -> str | None:
        known = await asyncio.to_thread(self._stored.submissions.known_provider_ids)
        age_s = await asyncio.to_thread(self._stored.db.clock) - submission.changed_at
        found = await self._client.find(
            submission.token, submission.file_id, submission.row_count, submission.changed_at, known
        )
        if found.batch_id is not None:
            submission.provider_id, submission.stage = found.batch_id, Stage.SUBMITTED
            await self._work.write(self._stored.submissions.save_if_held, self._lease, submission)
        elif not found.undecided and submission.account != account_of(self._endpoint, submission.token):
            return f"A provider batch may have been created with another API key, so we cannot tell. {ASK}"
        elif not found.undecided and age_s > LISTING_LAG_S:
            submission.stage = Stage.PREPARED
        return None

    async def _poll(self, submission: Submission) -> BatchStatus:
        id = str(submission.provider_id)
        if submission.wish is Wish.CANCEL and id not in self._cancelling:
            await self._client.cancel(id)
            self._cancelling.add(id)
        status = self._statuses[submission.token] = await self._client.status(id)
        if not status.ended:
            self._failing_since = None
        return status

    async def _collect(self, submission: Submission, status: BatchStatus | None) -> str | None:
        collection = await self._collection(submission)
        if status is not None and status.rejection is None:
            await collection.store_results(self._client, status)
            self._failing_since = None
        await collection.finish()
        fault = collection.fatal or (status and status.rejection)
        if not fault:
            return None
        if fault.kind is FaultKind.THROTTLED:
            self._turned_away.append(submission)
            self.note_failure(fault)
            return None
        return f"The provider refused its batch ({fault.cause}): {fault.message} No row is blamed for that."

    async def _collection(self, submission: Submission) -> Collection:
        return await asyncio.to_thread(Collection, self._work, self._lease, submission)

    async def _clean_up(self, submission: Submission, status: BatchStatus | None) -> None:
        try:
            if status is None and submission.provider_id is not None:
                status = await self._client.status(submission.provider_id)
            await self._client.clean_up(submission.token, submission.file_id, status)
        except BatchCallError as error:
            # The answers are safe, and the provider expires its files by itself.
            if error.status != 404:
                self._stored.db.warn(
                    f"Could not delete a batch's files at the provider: {error.fault.message}"
                )

    async def _close(self, submission: Submission) -> None:
        submission.stage = Stage.CLOSED
        await self._work.write(self._stored.submissions.save_if_held, self._lease, submission, [])
