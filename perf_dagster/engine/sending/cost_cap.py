"""The cost cap: the most that a call can cost is set aside before it is sent."""

import asyncio
from collections.abc import Sequence
from itertools import cycle

from perf_dagster.engine.sending.control import Status, Writer
from perf_dagster.engine.sending.rows import Call, Route
from perf_dagster.records import Problem
from perf_dagster.results.amounts import dollars
from perf_dagster.store.ledger import Ledger
from perf_dagster.wire import RequestBuilder

# Taken from the store in blocks, so that most calls need no write. A crash forfeits one block.
CALLS_PER_BLOCK = 64
RETURN_WAIT_S = 0.05

NO_BOUND = Problem(
    "unbounded_cost",
    "max_cost_usd needs a bound on this request's size, and a linked file has none. Pass its content.",
)


def set_upper_bounds(call: Call, prompts: Sequence[bytes], builder: RequestBuilder, route: Route) -> bool:
    """False if the call's cost has no bound. A pack has one prompt, and its rows share the bound."""
    tokens = [builder.max_input_tokens([prompt], call[0].files or {}) for prompt in prompts]
    if None in tokens:
        return False
    for row, count in zip(call, cycle(tokens)):
        row.bound_usd = (
            route.pricer.upper_bound(count or 0, builder.output_cap or 0) * len(prompts) / len(call)
        )
    return True


def cap_reached(cap_usd: float, needed_usd: float) -> str:
    if needed_usd > cap_usd:
        return (
            f"Stopped at max_cost_usd={cap_usd:g}: the next request could cost {dollars(needed_usd)}, "
            "which is more than the whole cap. To go on, raise the cap, or lower max_output_tokens or pack."
        )
    return (
        f"Stopped at max_cost_usd={cap_usd:g}: what is left of it does not cover the next request, "
        f"which could cost {dollars(needed_usd)}. Run again to spend as much again, or raise the cap."
    )


class CostCap:
    """A provider may bill more than a row's bound, so each row also reserves the worst overrun so far."""

    def __init__(self, cap_usd: float, ledger: Ledger, writer: Writer, status: Status) -> None:
        self._cap_usd = cap_usd
        self._ledger = ledger
        self._tally = ledger.own
        self._writer = writer
        self._status = status
        self._bounds_usd = 0.0  # of the rows in flight
        self._rows = 0
        self._adjusting = asyncio.Lock()

    def try_reserve(self, bound_usd: float, rows: int) -> bool:
        if self._adjusting.locked() or self._in_use(bound_usd, rows) > self._tally.granted_usd:
            return False
        self._bounds_usd += bound_usd
        self._rows += rows
        return True

    def release(self, bound_usd: float, rows: int) -> None:
        """Call once whatever the call cost has been charged."""
        self._rows -= rows
        self._bounds_usd = self._bounds_usd - bound_usd if self._rows else 0.0

    async def top_up(self, bound_usd: float, rows: int) -> None:
        """Get room for a call from the job's cap, or wait a moment for some to come back, or stop."""
        async with self._adjusting:
            keep, least, had_calls = self._in_use(), self._in_use(bound_usd, rows), self._rows > 0
            most = keep + (least - keep) * CALLS_PER_BLOCK
            grant = await self._writer.run(
                self._ledger.reserve, cap=self._cap_usd, keep=keep, least=least, most=most
            )
        if grant.usd < least:
            if had_calls or grant.others_may_return_some:
                await asyncio.sleep(RETURN_WAIT_S)
            else:
                self._status.stop(cap_reached(self._cap_usd, least - keep))

    async def give_back_spare(self) -> None:
        """For when we have nothing to send, since others may be waiting for it."""
        async with self._adjusting:
            usd = self._in_use()
            if self._tally.granted_usd > usd:
                await self._writer.run(self._ledger.reserve, cap=self._cap_usd, keep=usd, least=usd, most=usd)

    def _in_use(self, more_usd: float = 0.0, more_rows: int = 0) -> float:
        overruns_usd = (self._rows + more_rows) * self._tally.overrun_usd
        return self._tally.charged_usd + self._bounds_usd + more_usd + overruns_usd
