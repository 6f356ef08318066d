"""A step's dealings with the Batch API. A live step has them too, if it finds rows that are out."""

import asyncio
from contextlib import AsyncExitStack
from typing import Self

from perf_dagster.engine.sending.batch_api.desk import Desk
from perf_dagster.engine.sending.batch_api.follow import Follower
from perf_dagster.engine.sending.batch_api.patience import rest
from perf_dagster.engine.sending.batch_api.submit import Submitter
from perf_dagster.engine.sending.books import Books
from perf_dagster.engine.sending.feed import Feed
from perf_dagster.engine.sending.work import Route, Work
from perf_dagster.records import FaultKind
from perf_dagster.store.leases import Lease
from perf_dagster.wire import batch_client

_LASTING = (FaultKind.FATAL, FaultKind.BAD_REQUEST, FaultKind.REJECTED)


class ProviderBatches:
    def __init__(self, work: Work, lease: Lease, books: Books) -> None:
        self._work = work
        self._lease = lease
        self._books = books
        self._stack = AsyncExitStack()
        self._opened: tuple[Desk, Follower] | None = None
        self._route: Route | None = None
        self._left_some = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def submit(self, feed: Feed) -> None:
        work = self._work
        desk, follower = await self._open()
        if self._route is None:
            self._route = await work.route(work.batch.model, by_batch_api=True)
            # The live trial took more of the cost cap than it used.
            await work.write(work.batch.store.db.write, self._books.save_totals)
        submitter = Submitter(desk, feed, self._route)
        await submitter.run()
        await feed.release(everything=True)
        self._left_some = submitter.left_some
        if (refusal := submitter.refusal) is None:
            return
        await follower.look(set())  # deletes what was uploaded, which a stop would leave behind
        if refusal.kind in _LASTING:
            desk.stop_at_refusal(refusal)
        desk.patience.refused(refusal)
        await rest(work, refusal.retry_after_s)

    async def wait(self, awaited: set[str]) -> bool:
        """Wait until another pass may find something to send. False if there is nothing to wait for."""
        open_now = {s.token for s in await asyncio.to_thread(self._work.batch.stored.submissions.open)}
        if not (open_now or awaited or self._left_some):
            return False
        _, follower = await self._open()
        # Room in the provider's queue, or under the cost cap, comes back with any batch, not only ours.
        if tokens := awaited | (open_now if self._left_some else set()):
            await follower.wait_for_one(tokens)
            return True
        if self._left_some:
            await rest(self._work)
        else:
            await follower.look(set())  # batches of an earlier definition are paid for too
        return self._left_some

    async def _open(self) -> tuple[Desk, Follower]:
        if self._opened is None:
            batch = self._work.batch
            client = await self._stack.enter_async_context(
                batch_client(batch.provider.endpoint, batch.spec(batch.model))
            )
            desk = Desk(self._work, self._lease, self._books, client)
            self._opened = desk, Follower(desk)
        return self._opened
