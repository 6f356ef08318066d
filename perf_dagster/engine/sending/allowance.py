"""The cost cap: the most that a call can cost is set aside before it is sent."""

import asyncio

from perf_dagster.engine.sending.work import Route, Row, Work
from perf_dagster.records import Problem
from perf_dagster.wire import RequestBuilder

# Taken from the store in blocks, so that most calls need no write. A crash forfeits one block.
CALLS_PER_BLOCK = 64

NO_BOUND = Problem(
    "unbounded_cost",
    "max_cost_usd needs a bound on this request's size, and a linked file has none. Pass its content.",
)


def set_upper_bound(row: Row, builder: RequestBuilder, route: Route) -> bool:
    """False if the row's cost has no bound."""
    tokens = builder.max_input_tokens([row.prompt], row.files or {})
    if tokens is not None:
        row.reserved_usd = route.pricer.upper_bound(tokens, route.output_cap or 0)
    return tokens is not None


def stop_at_cap(work: Work, needed_usd: float) -> None:
    work.stop(
        f"Stopped at max_cost_usd={work.definition.max_cost_usd:g}: what is left of it does not cover the "
        f"next request, which could cost ${needed_usd:.6f}. Run again for a new allowance, or raise the cap."
    )


class Allowance:
    def __init__(self, work: Work, cap_usd: float) -> None:
        self._work = work
        self._cap_usd = cap_usd
        self._tally = work.ledger.own
        self._reserved_usd = 0.0
        self._calls = 0
        self._adjusting = asyncio.Lock()

    def try_reserve(self, usd: float) -> bool:
        if self._adjusting.locked() or self._in_use() + usd > self._tally.granted_usd:
            return False
        self._reserved_usd += usd
        self._calls += 1
        return True

    def release(self, usd: float) -> None:
        """Call once whatever the call cost has been charged."""
        self._calls -= 1
        self._reserved_usd = self._reserved_usd - usd if self._calls else 0.0

    async def top_up(self, usd: float) -> None:
        """Get room for a call from the job's cap, or wait a moment for some to come back, or stop."""
        async with self._adjusting:
            in_use, calls = self._in_use(), self._calls
            grant = await self._work.write(
                self._work.ledger.reserve,
                cap=self._cap_usd,
                keep=in_use,
                least=in_use + usd,
                most=in_use + usd * CALLS_PER_BLOCK,
            )
        if grant.usd < in_use + usd:
            if calls or grant.others_may_return_some:
                await asyncio.sleep(0.05)
            else:
                stop_at_cap(self._work, usd)

    async def give_back_spare(self) -> None:
        """For when we have nothing to send, since others may be waiting for it."""
        async with self._adjusting:
            in_use = self._in_use()
            if self._tally.granted_usd > in_use:
                await self._work.write(
                    self._work.ledger.reserve, cap=self._cap_usd, keep=in_use, least=in_use, most=in_use
                )

    def _in_use(self) -> float:
        return self._tally.charged_usd + self._reserved_usd
