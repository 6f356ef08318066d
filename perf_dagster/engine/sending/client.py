"""When one model may be called: its slots, its pace, its share of the limits, and its troubles."""

import asyncio
import math
import time

import msgspec

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.definition import short_hash
from perf_dagster.engine.sending.rows import Call, Route, Row
from perf_dagster.policy import Semaphore
from perf_dagster.policy.call_size import CallSize
from perf_dagster.policy.limiter import Limiter, LimiterReport
from perf_dagster.policy.outage import Outage
from perf_dagster.policy.refusals import Refusals
from perf_dagster.records import Fault
from perf_dagster.store.database import Database
from perf_dagster.store.senders import Sender
from perf_dagster.wire import Caller


class ModelClient:
    def __init__(
        self,
        bound: BoundDefinition,
        route: Route,
        db: Database,
        refusals: Refusals[Row],
        max_concurrency: int,
    ) -> None:
        provider, endpoint = bound.provider, bound.provider.endpoint
        self.route = route
        self.caller = Caller(endpoint, bound.spec(route.model), max_connections=max_concurrency)
        pack_spec = bound.pack_spec(route.model)
        self.pack_caller = Caller(endpoint, pack_spec, max_connections=max_concurrency) if pack_spec else None
        self.limiter = Limiter(
            max_concurrency=max_concurrency, timeout_s=endpoint.timeout_s, configured=provider.limits
        )
        self.slots = Semaphore(self.limiter.concurrency)
        self.call_size = CallSize(endpoint.format.max_rows)
        self.outage: Outage[tuple[Call, Fault]] = Outage()
        self.refusals = refusals
        self.is_open = False
        self.in_flight: dict[bytes, Call] = {}  # by their first rows
        self.responded_at = -math.inf  # with a reply or a refusal
        self.succeeded_at = -math.inf
        self.unavailable_since: float | None = None
        self.last_fault: Fault | None = None  # that made it look unavailable
        self._last_fault_at = -math.inf
        self._max_concurrency = provider.max_concurrency
        self._sender = Sender(db, short_hash([endpoint.identity, route.model]))
        self._has_share = False

    def may_send(self, now: float) -> bool:
        """Apart from the pace, which is the limiter's to give."""
        return (
            self.is_open
            and self._has_share
            and self.outage.may_send(now)
            and self.refusals.may_send(len(self.in_flight))
        )

    def responded(self, now: float, sent_at: float) -> None:
        self.responded_at = now
        self.unavailable_since = None
        self.outage.answered(sent_at)

    def unavailable(self, now: float, fault: Fault) -> None:
        self.unavailable_since = self.unavailable_since or now
        self.last_fault, self._last_fault_at = fault, now

    def unavailable_for_s(self, now: float) -> float:
        """Time counts only up to the last fault while a call that may yet succeed is out."""
        if self.unavailable_since is None:
            return 0.0
        return (self._last_fault_at if self.in_flight else now) - self.unavailable_since

    def follow_limiter(self) -> None:
        if limits := self.caller.take_limits() or (self.pack_caller and self.pack_caller.take_limits()):
            self.limiter.state_limits(time.monotonic(), limits)
        if self.limiter.concurrency != self.slots.limit:
            self.slots.resize(self.limiter.concurrency)

    async def check_in(self, *, wants_more: bool) -> None:
        """Settle with the other senders to this model how much of its limits is ours."""
        if not wants_more:
            self._has_share = self._has_share and self._sender.is_alone
        occupied = max(len(self.in_flight), self.slots.limit if self._has_share else 0)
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

    async def __aenter__(self) -> ModelClient:
        await self.caller.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.caller.__aexit__()
        if self.pack_caller:
            await self.pack_caller.__aexit__()
        await asyncio.to_thread(self._sender.leave)
