"""When one model may be called: its slots, its pace, its share of the limits, and its outages."""

import asyncio
import math
import time

import msgspec

from perf_dagster.engine.definition import short_hash
from perf_dagster.engine.sending.work import Call, Route, Work
from perf_dagster.policy import Semaphore
from perf_dagster.policy.limiter import Limiter, LimiterReport
from perf_dagster.policy.outage import Outage
from perf_dagster.records import Fault
from perf_dagster.store.senders import Sender
from perf_dagster.wire import Caller

RECHECK_S = 0.02


class Lane:
    def __init__(self, work: Work, model: str, route: Route, max_concurrency: int) -> None:
        provider = work.batch.provider
        self.model = model
        self.route = route
        self.caller = Caller(provider.endpoint, work.batch.spec(model), max_connections=max_concurrency)
        self.limiter = Limiter(
            max_concurrency=max_concurrency, timeout_s=provider.endpoint.timeout_s, configured=provider.limits
        )
        self.slots = Semaphore(self.limiter.concurrency)
        self.outage: Outage[tuple[Call, Fault]] = Outage()
        self.is_open = False
        self.in_flight = 0
        self.answered_at = -math.inf
        self.refusing_since: float | None = None
        self.refused_at = -math.inf
        self.refusal: Fault | None = None
        self._max_concurrency = provider.max_concurrency
        self._sender = Sender(work.batch.store.db, short_hash([provider.endpoint.identity, model]))
        self._has_share = False

    def delay(self, now: float) -> float:
        """Seconds to wait before asking again; 0 if a call may start now."""
        if not (self.is_open and self._has_share and self.outage.may_send(now)):
            return RECHECK_S
        return self.limiter.delay(now)

    def answered(self, now: float, sent_at: float) -> None:
        self.answered_at = now
        self.refusing_since = None
        self.outage.answered(sent_at)

    def refused(self, now: float, fault: Fault) -> None:
        self.refusing_since = self.refusing_since or now
        self.refused_at = now
        self.refusal = fault

    def refused_for_s(self, now: float) -> float:
        """Time counts only up to the last refusal while a call that may yet succeed is out."""
        if self.refusing_since is None:
            return 0.0
        return (self.refused_at if self.in_flight else now) - self.refusing_since

    def follow_limiter(self) -> None:
        if limits := self.caller.take_limits():
            self.limiter.state_limits(time.monotonic(), limits)
        if self.limiter.concurrency != self.slots.limit:
            self.slots.resize(self.limiter.concurrency)

    async def check_in(self, *, wants_more: bool) -> None:
        """Settle with the other senders to this model how much of its limits is ours."""
        if not wants_more:
            self._has_share = self._has_share and self._sender.is_alone
        occupied = max(self.in_flight, self.slots.limit if self._has_share else 0)
        report = msgspec.json.encode(self.limiter.report(time.monotonic()))
        share = await asyncio.to_thread(
            self._sender.check_in, report, in_use=occupied / self._max_concurrency, wants_more=wants_more
        )
        peers = [msgspec.json.decode(report, type=LimiterReport) for report in share.peer_reports]
        least = min(1 / self._max_concurrency, 1 / (len(peers) + 1))
        self._has_share = share.fraction > least * 0.999
        if self._has_share:
            self.limiter.share(time.monotonic(), share.fraction, peers)
            self.follow_limiter()

    async def __aenter__(self) -> "Lane":
        await self.caller.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.caller.__aexit__()
        await asyncio.to_thread(self._sender.leave)
