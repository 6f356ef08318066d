"""Decides which of the prepared requests may go out now, and sets their retries and dollars aside."""

import asyncio
from bisect import bisect_right
from itertools import accumulate

from perf_dagster.engine.definition import BatchDefinition
from perf_dagster.engine.sending.batch_api.queue_limits import QueueLimits
from perf_dagster.engine.sending.control import Status, Writer
from perf_dagster.engine.sending.cost_cap import cap_reached
from perf_dagster.engine.sending.early_stop import TRIAL_ROWS, EarlyStop
from perf_dagster.engine.sending.rows import Call
from perf_dagster.store import RetryLedger, StoredBatch
from perf_dagster.store.ledger import Ledger, Tally

# Each round under a cost cap is smaller than the last and can take a day, so its last sliver stays unspent.
LEAST_SHARE_OF_CAP = 0.05


class Admission:
    """What is set aside is held under the submission's token, and settled when that is collected."""

    def __init__(
        self,
        definition: BatchDefinition,
        stored: StoredBatch,
        *,
        job: str,
        period: str,
        owner: str,
        queue: QueueLimits,
        early_stop: EarlyStop,
        writer: Writer,
        status: Status,
    ) -> None:
        self._budget, self._cap_usd = definition.retries, definition.max_cost_usd
        self._stored, self._job, self._period, self._owner = stored, job, period, owner
        self._queue, self._early_stop, self._writer, self._status = queue, early_stop, writer, status

    async def admit(self, token: str, calls: list[Call], batches_out: int) -> tuple[list[Call], list[Call]]:
        """The requests that may go, and those that the pool has no retry for. The others have to wait."""
        reservation = self._stored.ledger(self._job, self._period, token)
        reservation.owner = self._owner
        job = await self._writer.run(reservation.job_total)
        calls = calls[: await self._most_rows(job, batches_out)]
        again = [call for call in calls if call[0].attempts]
        pool = RetryLedger(reservation, self._budget)
        granted = await self._writer.run(pool.try_retries, len(again)) if again else 0
        calls = [call for call in calls if not call[0].attempts] + again[:granted]
        count = await self._within_cap(reservation, calls, job, batches_out)
        if unused := sum(call[0].attempts > 0 for call in calls[count:]):
            await self._writer.run(reservation.return_retries, unused)
        return calls[:count], again[granted:]

    async def _most_rows(self, job: Tally, batches_out: int) -> int:
        if await asyncio.to_thread(self._stored.submissions.cancelled_during, self._job):
            if not batches_out:
                self._status.stop("The provider's batches were cancelled, as asked.")
            return 0
        self._early_stop.check(job)
        if self._status.error is not None or batches_out >= self._queue.batches:
            return 0
        if self._early_stop.looks_bad(job) and job.new_replies < TRIAL_ROWS:
            return 0 if batches_out else TRIAL_ROWS
        return self._queue.rows

    async def _within_cap(self, reservation: Ledger, calls: list[Call], job: Tally, batches_out: int) -> int:
        cap = self._cap_usd
        if cap is None or not calls:
            return len(calls)
        needed = list(accumulate(sum(row.bound_usd + job.overrun_usd for row in call) for call in calls))
        least = max(needed[0], min(needed[-1], cap * LEAST_SHARE_OF_CAP))
        grant = await self._writer.run(reservation.reserve, cap=cap, keep=0, least=least, most=needed[-1])
        if grant.usd < least and not batches_out and not grant.others_may_return_some:
            self._status.stop(cap_reached(cap, least))
        return bisect_right(needed, grant.usd)
