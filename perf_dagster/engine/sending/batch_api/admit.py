"""Decides which of the packed rows may go out now, and sets their retries and dollars aside."""

import asyncio
from bisect import bisect_right
from itertools import accumulate

from perf_dagster.engine.sending.allowance import stop_at_cap
from perf_dagster.engine.sending.batch_api.desk import Desk
from perf_dagster.engine.sending.brakes import TRIAL_ROWS, Brakes
from perf_dagster.engine.sending.work import Row

# Each round under a cost cap is smaller than the last and can take a day, so its last sliver stays unspent.
LEAST_SHARE_OF_CAP = 0.05


class Admission:
    """What is set aside is held under the submission's token, and settled when that is collected."""

    def __init__(self, desk: Desk, token: str) -> None:
        self.no_retry: list[Row] = []  # the pool had none for these
        self._desk = desk
        self._work = desk.work
        self._ledger = desk.work.batch.stored.ledger(desk.work.job, token)
        self._ledger.owner = desk.lease.owner

    async def admit(self, rows: list[Row]) -> list[Row]:
        batches_out = len(await self._desk.open_submissions())
        rows = rows[: await self._most_rows(batches_out)]
        rows = await self._with_retries(rows)
        admitted = await self._within_cap(rows, batches_out)
        if len(admitted) < len(rows):
            self._ledger.own.retries = sum(row.attempts > 0 for row in admitted)
            await self._work.write(self._work.batch.store.db.write, self._ledger.save)
        return admitted

    async def _most_rows(self, batches_out: int) -> int:
        work, desk = self._work, self._desk
        if await asyncio.to_thread(desk.submissions.cancelled_during, work.job):
            if not batches_out:
                work.stop("The provider's batches were cancelled, as asked.")
            return 0
        brakes = Brakes(work, desk.books, lambda: True)
        job = await work.write(work.ledger.total)
        brakes.check_first_replies(job)
        if work.error is not None or batches_out >= desk.room.batches:
            return 0
        if brakes.doubts_the_prompt and job.new_replies < TRIAL_ROWS:
            return 0 if batches_out else TRIAL_ROWS
        return desk.room.rows

    async def _with_retries(self, rows: list[Row]) -> list[Row]:
        again = [row for row in rows if row.attempts]
        if not again:
            return rows
        granted = await self._work.write(self._ledger.take_retries, len(again), self._work.definition.retries)
        self.no_retry = again[granted:]
        return [row for row in rows if not row.attempts] + again[:granted]

    async def _within_cap(self, rows: list[Row], batches_out: int) -> list[Row]:
        work, cap = self._work, self._work.definition.max_cost_usd
        if cap is None or not rows:
            return rows
        needed = list(accumulate(row.reserved_usd for row in rows))
        least = max(needed[0], min(needed[-1], cap * LEAST_SHARE_OF_CAP))
        grant = await work.write(self._ledger.reserve, cap=cap, keep=0, least=least, most=needed[-1])
        if grant.usd < least and not batches_out and not grant.others_may_return_some:
            stop_at_cap(work, least)
        return rows[: bisect_right(needed, grant.usd)]
