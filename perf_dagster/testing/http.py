"""Just enough of an HTTP/1.1 server: a web framework would cost more CPU than the client under test."""

import asyncio
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, cast
from urllib.parse import parse_qsl

import httptools
import msgspec

from perf_dagster.testing.script import Drop, Hang, Raw, Rejected

MAX_BODY_BYTES = 512 * 2**20  # OpenAI's limit on a file, the largest body that either provider takes
JSON = b"content-type: application/json\r\n"
PING_S = 0.05  # how often a stream that waits for its reply gives a sign of life
REASONS = {status.value: status.phrase for status in HTTPStatus}

type Delivery = bytes | Drop | Hang


class Request(msgspec.Struct, gc=False):
    method: bytes
    target: bytes  # path and query string
    headers: dict[bytes, bytes]  # names in lower case
    body: bytes

    @property
    def api_key(self) -> str:
        get = self.headers.get
        key = get(b"x-api-key") or get(b"api-key") or get(b"authorization", b"").removeprefix(b"Bearer ")
        return key.decode("latin-1")

    @property
    def path(self) -> str:
        return self.target.decode("latin-1")

    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.path.partition("?")[2]))

    def text_headers(self) -> dict[str, str]:
        return {name.decode("latin-1"): value.decode("latin-1") for name, value in self.headers.items()}


def parse(data: bytes | msgspec.Raw, decoder: msgspec.json.Decoder[Any]) -> Any:
    try:
        return decoder.decode(data)
    except (ValueError, RecursionError) as error:
        raise Rejected(400, f"The body is not the JSON that this route takes: {error}") from None


def header_lines(headers: Mapping[str, str] | None) -> bytes:
    return "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items()).encode()


def response(status: int, body: bytes, headers: bytes = JSON) -> bytes:
    reason = REASONS.get(status, "Unknown").encode()
    return b"HTTP/1.1 %d %b\r\ncontent-length: %d\r\n%b\r\n%b" % (status, reason, len(body), headers, body)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def raw_response(raw: Raw) -> bytes:
    if isinstance(raw.body, bytes):
        body = raw.body
    else:
        body = raw.body.encode() if isinstance(raw.body, str) else msgspec.json.encode(raw.body)
    headers = {"content-type": "application/json", "content-length": str(len(body))}
    headers.update((name.lower(), value) for name, value in (raw.headers or {}).items())
    head = f"HTTP/1.1 {raw.status} {REASONS.get(raw.status, 'Unknown')}\r\n".encode()
    return head + header_lines(headers) + b"\r\n" + body


class Connection(asyncio.Protocol):
    """Hands each request to `handle`, which answers, now or later, through `send` or `deliver`."""

    def __init__(self, handle: Callable[[Request, Connection], None], connected: set[Connection]) -> None:
        self._handle = handle
        self._connected = connected
        self._parser = httptools.HttpRequestParser(self)
        self._target = b""
        self._headers: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []
        self._size = 0
        self._keep_alive = True
        self._on_close: Callable[[], None] | None = None
        self._next_ping: asyncio.TimerHandle | None = None

    def open_stream(self, content_type: bytes, headers: bytes, first_events: bytes, ping: bytes) -> None:
        """Starts a reply of events, and keeps it alive until `send` gives the rest."""
        kind = b"transfer-encoding: chunked\r\ncontent-type: %b\r\n" % content_type
        self._write(b"HTTP/1.1 200 OK\r\n%b%b\r\n%b" % (kind, headers, first_events))
        self._trickle(PING_S, ping)

    def send(self, data: bytes) -> None:
        if self._next_ping is not None:
            self._next_ping.cancel()
        self._write(data)
        if not self._keep_alive:
            self._transport.close()

    def deliver(self, delivery: Delivery) -> None:
        if isinstance(delivery, bytes):
            self.send(delivery)
        elif isinstance(delivery, Drop):
            self.drop()
        elif delivery.trickle_s is not None:
            self._write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n%b\r\n" % JSON)
            self._trickle(delivery.trickle_s, b" ")

    def drop(self) -> None:
        self._transport.abort()

    def when_closed(self, callback: Callable[[], None]) -> None:
        if self._transport.is_closing():
            callback()
        else:
            self._on_close = callback

    def _write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def _trickle(self, every_s: float, filler: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(chunk(filler))
            self._next_ping = asyncio.get_running_loop().call_later(every_s, self._trickle, every_s, filler)

    def _refuse(self, status: int) -> None:
        self._keep_alive = False
        self.send(response(status, b"", b"connection: close\r\n"))

    # Called by asyncio.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._connected.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connected.discard(self)
        if self._on_close is not None:
            self._on_close()

    def data_received(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > MAX_BODY_BYTES:
            self._refuse(413)
            return
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError, httptools.HttpParserUpgrade:
            self._refuse(400)

    # Called by the parser.

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        request = Request(self._parser.get_method(), self._target, self._headers, b"".join(self._chunks))
        self._target, self._headers, self._chunks, self._size = b"", {}, [], 0
        self._keep_alive = self._parser.should_keep_alive()
        self._handle(request, self)
