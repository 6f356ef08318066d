"""A step's dealings with the Batch API. A live step has them too, if it finds rows that are out."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.sending.batch_api.admit import Admission
from perf_dagster.engine.sending.batch_api.collect import Collection
from perf_dagster.engine.sending.batch_api.follow import Follower
from perf_dagster.engine.sending.batch_api.queue_limits import QueueLimits
from perf_dagster.engine.sending.batch_api.records import SubmissionRecords
from perf_dagster.engine.sending.batch_api.submit import Submitter
from perf_dagster.engine.sending.batch_api.wait_budget import WaitBudget, batch_refused
from perf_dagster.engine.sending.control import Status, Timing, Writer
from perf_dagster.engine.sending.early_stop import EarlyStop
from perf_dagster.engine.sending.feed import Feed
from perf_dagster.engine.sending.recorder import Recorder
from perf_dagster.engine.sending.rows import Route
from perf_dagster.policy.refusals import REFUSALS
from perf_dagster.store import StoredBatch
from perf_dagster.store.leases import Lease
from perf_dagster.store.ledger import Ledger
from perf_dagster.wire import BatchClient, batch_client


class BatchApi:
    def __init__(
        self,
        bound: BoundDefinition,
        stored: StoredBatch,
        *,
        job: str,
        period: str,
        lease: Lease,
        recorder_for: Callable[[Ledger], Recorder],
        on_collected: Callable[[Ledger], None],
        early_stop: EarlyStop,
        writer: Writer,
        status: Status,
        timing: Timing,
    ) -> None:
        self._bound, self._period, self._writer, self._status, self._timing = (
            bound,
            period,
            writer,
            status,
            timing,
        )
        self._records = SubmissionRecords(stored, lease, writer)
        self._queue = QueueLimits()
        self._submitting = WaitBudget(
            bound, status, 'Run again when it takes new batches, or use delivery="live".'
        )
        self._admission = Admission(
            bound.definition,
            stored,
            job=job,
            period=period,
            owner=lease.owner,
            queue=self._queue,
            early_stop=early_stop,
            writer=writer,
            status=status,
        )
        self._follower_for = partial(
            Follower,
            bound=bound,
            stored=stored,
            records=self._records,
            collection_of=partial(
                Collection,
                bound=bound,
                stored=stored,
                job=job,
                period=period,
                recorder_for=recorder_for,
                writer=writer,
            ),
            on_collected=on_collected,
            queue=self._queue,
            submitting=self._submitting,
            status=status,
            timing=timing,
        )
        self._stack = AsyncExitStack()
        self._opened: tuple[BatchClient, Follower] | None = None
        self._route: Route | None = None
        self._pack_client: BatchClient | None = None
        self._left_some = False

    async def aclose(self) -> None:
        await self._stack.aclose()

    async def submit(self, feed: Feed, recorder: Recorder) -> None:
        client, follower = await self._open()
        self._route = self._route or await self._writer.run(
            recorder.route, self._bound.model, by_batch_api=True
        )
        if self._pack_client is None and (pack_spec := self._bound.pack_spec(self._bound.model)):
            writes_packs = batch_client(self._bound.provider.endpoint, pack_spec)
            self._pack_client = await self._stack.enter_async_context(writes_packs)
        submitter = Submitter(
            self._bound,
            client,
            feed,
            self._route,
            pack_client=self._pack_client,
            period=self._period,
            admission=self._admission,
            records=self._records,
            recorder=recorder,
            queue=self._queue,
            writer=self._writer,
            status=self._status,
            timing=self._timing,
        )
        await submitter.run()
        await feed.release(everything=True)
        self._left_some = submitter.left_some
        if (refusal := submitter.refusal) is None:
            return
        await follower.look(set())  # deletes what was uploaded, which a stop would leave behind
        if refusal.kind in REFUSALS:
            self._status.stop(batch_refused(refusal))
        self._submitting.refused(refusal)
        await self._submitting.sleep(refusal.retry_after_s)

    async def wait(self, awaited: set[str]) -> bool:
        """Wait until another pass may find something to send. False if there is nothing to wait for."""
        open_now = {submission.token for submission in await self._records.open()}
        if not (open_now or awaited or self._left_some):
            return False
        _, follower = await self._open()
        # Room in the provider's queue, or under the cost cap, comes back with any batch, not only ours.
        if tokens := awaited | (open_now if self._left_some else set()):
            await follower.wait_for_one(tokens)
            return True
        if self._left_some:
            await self._submitting.sleep()
        else:
            await follower.look(set())  # batches of an earlier definition are paid for too
        return self._left_some

    async def _open(self) -> tuple[BatchClient, Follower]:
        """Not before it is needed: a provider that is only called live may have no Batch API."""
        if self._opened is None:
            bound = self._bound
            client = batch_client(bound.provider.endpoint, bound.spec(bound.model))
            self._queue.start_at(client.max_requests)
            self._opened = await self._stack.enter_async_context(client), self._follower_for(client)
        return self._opened
