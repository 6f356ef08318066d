"""Live model calls: admitted or refused, billed on arrival, and answered when their time is up."""

import asyncio
import math
from collections import deque
from time import monotonic

from perf_dagster.testing.apis import Api, ModelRequest
from perf_dagster.testing.http import Connection, Delivery, Request
from perf_dagster.testing.limits import RateLimits
from perf_dagster.testing.model import Model
from perf_dagster.testing.script import Drop, Error, Hang, Raw, Rejected
from perf_dagster.testing.streams import LAST_CHUNK, events
from perf_dagster.testing.vendors import Vendor

TICKS_PER_S = 1000  # replies that fall due in one tick share a timer


class LiveCalls:
    def __init__(self, model: Model, loop: asyncio.AbstractEventLoop) -> None:
        self._model = model
        self._recorder = model.recorder
        self._loop = loop
        self._limits = RateLimits()
        self._serving = 0
        self._queue: deque[tuple[Connection, Delivery, float]] = deque()
        self._due: dict[int, list[tuple[Connection, Delivery]]] = {}

    def handle(self, api: Api, request: Request, connection: Connection) -> None:
        model, settings, vendor, now = self._model, self._model.settings, api.vendor, monotonic()
        self._recorder.stats.requests += 1
        error = model.access_error(vendor, request)
        try:
            asked = api.read(request.body, request)
        except Rejected as rejected:
            self._refuse(connection, vendor, error or rejected.error)
            return

        error = error or model.account_error(asked)
        throttle, headers = None, b""
        if error is None and (settings.requests_per_minute or settings.tokens_per_minute):
            throttle, headers = self._limits.admit(settings, vendor, asked.model, _charge(asked), now)
        calls = model.receive(asked, now, throttled=throttle is not None)
        if error := error or throttle:
            self._refuse(connection, vendor, error, headers)
            return

        latency_s = settings.latency_s
        if settings.latency_sigma:
            latency_s *= model.random.lognormvariate(0, settings.latency_sigma)
        completions, failure = model.answer(asked, calls, now, now + latency_s)
        for completion in completions:
            if completion.latency_s is not None:
                latency_s = completion.latency_s
            if settings.tokens_per_minute and not vendor.charges_output_cap:
                self._limits.charge_output(asked.model, completion.output_tokens)

        delivery: Delivery
        streamed = api.is_streamed(asked.body)
        if streamed and (failure is None or isinstance(failure, Drop)):
            parts = events(api.name, api.framing, asked.body, api.reply(asked, completions, settings))
            first = b"".join(parts[: len(parts) // 2]) if failure else b""
            connection.open_stream(api.framing.content_type, headers, first, api.framing.ping)
            delivery = failure or b"".join(parts) + LAST_CHUNK
        elif failure is None and latency_s > (idle_s := settings.idle_timeout_s or math.inf):
            delivery, latency_s = Drop(), idle_s
        elif failure is None:
            delivery = vendor.respond(api.reply(asked, completions, settings), 200, headers)
        else:
            delivery = vendor.delivery(failure, headers)
            if isinstance(failure, Error | Raw):
                self._recorder.note_error(failure.status)

        stats = self._recorder.stats
        stats.in_flight += 1
        if stats.in_flight > stats.peak_in_flight:
            stats.peak_in_flight = stats.in_flight
        self._queue.append((connection, delivery, latency_s))
        self.serve_queue()

    def serve_queue(self) -> None:
        slots = self._model.settings.slots
        while self._queue and (slots is None or self._serving < slots):
            connection, delivery, latency_s = self._queue.popleft()
            self._serving += 1
            if not latency_s:
                self._deliver(connection, delivery)
                continue
            tick = math.ceil((monotonic() + latency_s) * TICKS_PER_S)
            if tick not in self._due:
                self._due[tick] = []
                self._loop.call_later(latency_s, self._on_tick, tick)
            self._due[tick].append((connection, delivery))

    def _on_tick(self, tick: int) -> None:
        early_s = tick / TICKS_PER_S - monotonic()
        if early_s > 0:  # the loop's own clock is coarse
            self._loop.call_later(max(early_s, 1 / TICKS_PER_S), self._on_tick, tick)
            return
        for connection, delivery in self._due.pop(tick):
            self._deliver(connection, delivery)
        self.serve_queue()

    def _deliver(self, connection: Connection, delivery: Delivery) -> None:
        self._serving -= 1
        if isinstance(delivery, Hang):
            connection.when_closed(self._land)
        else:
            self._land()  # first, so that a client with its reply in hand never sees it in flight
        connection.deliver(delivery)

    def _land(self) -> None:
        self._recorder.stats.in_flight -= 1

    def _refuse(self, connection: Connection, vendor: Vendor, error: Error, headers: bytes = b"") -> None:
        self._recorder.note_error(error.status)
        connection.send(vendor.fail(error, headers))


def _charge(asked: ModelRequest) -> int:
    """The tokens that a request counts for on arrival."""
    tokens = sum(question.input_tokens for question in asked.questions)
    if asked.api.vendor.charges_output_cap:
        return max(tokens, asked.questions[0].output_cap or 0)
    return tokens
