"""An endpoint's HTTP client with its credentials. Faults that leave here are free of secrets."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from perf_dagster.records import BatchError, Fault, FaultKind, RequestSpec
from perf_dagster.wire.endpoint import Endpoint
from perf_dagster.wire.faults import CallError
from perf_dagster.wire.headers import retry_after_s
from perf_dagster.wire.http import Answer, EventStream, HttpClient, StatusError, Upload
from perf_dagster.wire.redaction import redact
from perf_dagster.wire.server import check_header_value

TOKEN_LIFETIME_S = 240.0  # identity libraries renew a token five minutes before it expires


class Connection:
    def __init__(self, endpoint: Endpoint, spec: RequestSpec, max_connections: int) -> None:
        self._endpoint = endpoint
        self._spec = spec
        self._http = HttpClient(
            endpoint.url(""), timeout_s=endpoint.timeout_s, max_connections=max_connections
        )
        key = endpoint.api_key
        self._get_token = key if callable(key) else None
        self._signer = endpoint.format.signer(endpoint)
        self._headers = self._headers_with(None if callable(key) else key)
        self._expires = -math.inf if callable(key) else math.inf
        self._tokens: deque[str] = deque(maxlen=16)
        self._refreshing: asyncio.Task[None] | None = None

    async def close(self) -> None:
        await self._http.close()

    async def send(
        self, method: str, url: str, body: bytes | Upload | None = None, stream: EventStream | None = None
    ) -> Answer:
        """Any answer, whatever its status. Raises CallError if there is none."""
        if time.monotonic() >= self._expires:
            await self._refresh()
        headers = self._headers
        if self._signer:
            return await self._http.send(method, url, await self._signed(method, url, body), body, stream)
        answer = await self._http.send(method, url, headers, body, stream)
        if answer.status == 401 and self._get_token:
            if headers is self._headers:  # else another call has already replaced the token
                await self._refresh()
            if headers != self._headers:
                return await self._http.send(method, url, self._headers, body, stream)
        return answer

    async def download(self, url: str) -> AsyncGenerator[bytes]:
        if self._get_token:
            await self._refresh()
        try:
            async with aclosing(self._http.download(url, await self._signed("GET", url, None))) as chunks:
                async for chunk in chunks:
                    yield chunk
        except StatusError as error:
            raise CallError(self.refusal(error.answer), error.answer.status) from None

    def refusal(self, answer: Answer) -> Fault:
        """What an answer with an error status means."""
        should_retry = {"true": True, "false": False}.get(answer.header("x-should-retry") or "")
        fault = self._endpoint.format.classify(answer.status, answer.body)
        if should_retry and fault.kind is FaultKind.BAD_REQUEST:
            fault = replace(fault, kind=FaultKind.PASSING)
        elif should_retry is False and fault.kind is FaultKind.PASSING:
            fault = replace(fault, kind=FaultKind.BAD_REQUEST)
        wait_s = retry_after_s(answer.header)
        return self.redacted(fault if wait_s is None else replace(fault, retry_after_s=wait_s))

    def redacted(self, fault: Fault) -> Fault:
        return replace(fault, message=redact(fault.message, self._endpoint, self._tokens))

    def _headers_with(self, key: str | None) -> dict[str, str]:
        ours = self._endpoint.format.headers(self._endpoint, self._spec, (key or "").strip() or None)
        return {
            name.lower(): value.strip() for name, value in [*ours.items(), *self._endpoint.headers.items()]
        }

    async def _signed(self, method: str, url: str, body: bytes | Upload | None) -> dict[str, str]:
        if self._signer is None:
            return self._headers
        content = body.content if isinstance(body, Upload) else body or b""
        try:
            added = await asyncio.to_thread(self._signer, method, url, self._headers, content)
        except Exception as error:
            # As with a token: the text may hold a secret, and what has worked may be down for a moment.
            kind = FaultKind.UNREACHABLE if self._tokens else FaultKind.FATAL
            message = (
                str(error) if isinstance(error, BatchError) else f"Signing raised {type(error).__name__}."
            )
            raise CallError(Fault(kind, "no_token", message)) from None
        secrets = {value.rpartition(" ")[2] for value in added.values()}  # also the token of "Bearer token"
        self._tokens.extend(secrets.difference(self._tokens))
        return self._headers | {name.lower(): value for name, value in added.items()}

    async def _refresh(self) -> None:
        """All who need a token at one time share one call for it, and its failure."""
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.create_task(self._fetch_token())
        await asyncio.shield(self._refreshing)

    async def _fetch_token(self) -> None:
        assert self._get_token
        try:
            token = await asyncio.wait_for(asyncio.to_thread(self._get_token), self._endpoint.timeout_s)
            check_header_value("A token", token)
        except Exception as error:
            # Its text is left out, since it may hold a secret that we do not know. One that has
            # worked before is likelier to be down for a moment than to be wrong.
            kind = FaultKind.UNREACHABLE if self._tokens else FaultKind.FATAL
            message = (
                f"token_provider failed with {type(error).__name__}. Call it yourself to see why; "
                "it must return the token as one line of text."
            )
            raise CallError(Fault(kind, "no_token", message)) from None
        if token not in self._tokens:
            self._tokens.append(token)
        self._headers = self._headers_with(token)
        self._expires = time.monotonic() + TOKEN_LIFETIME_S
