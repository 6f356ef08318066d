"""Sends one request and says what came of it."""

import time
from collections.abc import Mapping, Sequence
from typing import Self

from perf_dagster.records import BatchError, Fault, FaultKind, Reply, RequestSpec, StatedLimits
from perf_dagster.wire.builder import RequestBuilder
from perf_dagster.wire.connection import Connection
from perf_dagster.wire.endpoint import Endpoint
from perf_dagster.wire.faults import CallError
from perf_dagster.wire.headers import stated_limits
from perf_dagster.wire.replies import read_replies
from perf_dagster.wire.streams.choice import StreamChoice

LIMITS_INTERVAL_S = 0.1  # reading the headers of every reply would cost a tenth of the call


class Caller:
    """An async context manager. The caller bounds the concurrency; `max_connections` are kept open."""

    def __init__(self, endpoint: Endpoint, spec: RequestSpec, *, max_connections: int) -> None:
        self.builder = RequestBuilder(endpoint, spec)
        self._format = endpoint.format
        self._url = endpoint.format.url(endpoint, spec)
        self._connection = Connection(endpoint, spec, max_connections)
        self._streaming = StreamChoice(spec.params, self.builder.output_cap, endpoint.timeout_s)
        self._limits: StatedLimits | None = None
        self._limits_due = 0.0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()

    async def call(self, prompts: Sequence[bytes], files: Mapping[str, bytes]) -> list[Reply] | Fault:
        """One reply a prompt. Never raises, and never repeats what could have been billed."""
        try:
            body = self.builder.body(prompts, files)
        except Exception as error:  # a user's format may raise anything
            message = str(error) if isinstance(error, BatchError) else repr(error)
            return self._connection.redacted(Fault(FaultKind.REJECTED, "cannot_encode", message))
        streamed = may_stream = self._format.stream is not None and self._streaming.streams(body)
        while True:
            started = time.monotonic()
            status, outcome = await self._send(body, prompts, streamed)
            self._streaming.note(body, streamed, outcome, time.monotonic() - started)
            if not isinstance(outcome, Fault):
                if may_stream and not streamed:
                    self._streaming.note_refused()
                return outcome
            names_a_field = outcome.kind is FaultKind.BAD_REQUEST and status in (400, 422)
            if names_a_field and self.builder.works_around(body, outcome.message):
                body = self.builder.body(prompts, files)
            elif streamed and status and self._streaming.may_be_refusal(status, outcome):
                streamed = False
            else:
                return outcome

    def take_limits(self) -> StatedLimits | None:
        """The limits seen in headers since this was last called."""
        limits, self._limits = self._limits, None
        return limits

    async def _send(
        self, body: bytes, prompts: Sequence[bytes], streamed: bool
    ) -> tuple[int | None, list[Reply] | Fault]:
        """The status, if the server turned the call away, and the outcome."""
        stream = self._format.stream() if streamed and self._format.stream else None
        url, body = stream.request(self._url, body) if stream else (self._url, body)
        try:
            answer = await self._connection.send("POST", url, body, stream)
        except CallError as error:
            return None, self._connection.redacted(error.fault)
        if (now := time.monotonic()) >= self._limits_due or answer.status == 429:
            self._limits_due = now + LIMITS_INTERVAL_S
            self._limits = stated_limits(answer.header) or self._limits
        if not 200 <= answer.status < 300:
            return answer.status, self._connection.refusal(answer)
        replies = read_replies(self._format, answer.body, [*map(len, prompts)])
        return None, self._connection.redacted(replies) if isinstance(replies, Fault) else replies
