"""Group commit: whatever has come in while one write was under way goes into the next."""

import asyncio
from collections.abc import Callable

import sqlalchemy as sa

from perf_dagster.engine.sending.books import Books, Entry
from perf_dagster.engine.sending.brakes import Brakes
from perf_dagster.engine.sending.feed import Feed
from perf_dagster.engine.sending.work import Work
from perf_dagster.store.leases import Lease
from perf_dagster.store.ledger import Tally

# A commit costs as much as dozens of the answers in it, so it pays to let a few more arrive.
LINGER_S = 0.003
WORTH_A_COMMIT = 24


class Committer:
    def __init__(self, work: Work, lease: Lease, books: Books, feed: Feed, brakes: Brakes) -> None:
        self._work = work
        self._lease = lease
        self._books = books
        self._feed = feed
        self._brakes = brakes
        self._waiting: list[Callable[[], None]] = []
        self._due = asyncio.Event()
        self._closing = False

    def commit(self, then: Callable[[], None] | None = None) -> None:
        """Write what is in the books, soon."""
        if then is not None:
            self._waiting.append(then)
        self._due.set()

    def close(self) -> None:
        """Make `run` end, after one last write."""
        self._closing = True
        self._due.set()

    async def run(self) -> None:
        is_last = False
        while not is_last:
            await self._due.wait()
            if len(self._waiting) < WORTH_A_COMMIT:
                await asyncio.sleep(LINGER_S)
            self._due.clear()
            is_last = self._closing
            entry, waiting, self._waiting = self._books.turn_page(), self._waiting, []
            total = await self._work.write(self._write, entry)
            if total is not None:
                self._brakes.check_first_replies(total)
            self._feed.finish(entry.finished)
            for then in waiting:
                then()

    def _write(self, entry: Entry) -> Tally | None:
        ledger = self._books.ledger

        def write(connection: sa.Connection) -> Tally | None:
            self._books.save(connection, entry, self._lease)
            ledger.save(connection)
            return ledger.total(connection) if self._brakes.wants_totals else None

        return self._work.batch.stored.db.write(write)
