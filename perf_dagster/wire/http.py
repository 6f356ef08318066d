"""The only module that knows the HTTP library. It never retries and never follows a redirect."""

import asyncio
import os
import re
import ssl
import urllib.request
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from datetime import timedelta
from typing import Protocol
from urllib.parse import urlsplit

import certifi
import wreq
from msgspec import Struct

from perf_dagster.records import BatchError, Fault, FaultKind
from perf_dagster.wire.faults import CallError
from perf_dagster.wire.proxies import proxy_for

MAX_REPLY_BYTES = 32 * 2**20  # after decompression
CONNECT_TIMEOUT_S = 10.0
MAX_DOWNLOAD_TIME = timedelta(hours=6)
MAX_STREAM_TIME = timedelta(hours=2)  # a server can send signs of life for ever
LARGE_BODY_BYTES = 2**20  # above this, the time to send a body is added to the timeout
SLOWEST_UPLOAD_BYTES_PER_S = 100_000
# Many servers close an idle connection after 5 s, and a request that meets the close looks lost.
IDLE_CONNECTION_TIME = timedelta(seconds=4)

TOO_LARGE = Fault(FaultKind.LOST, "reply_too_large", f"The reply is over {MAX_REPLY_BYTES >> 20} MiB.")

_METHODS = {name: getattr(wreq.Method, name) for name in ("GET", "POST", "PUT", "PATCH", "DELETE")}
_EVENTS = re.compile("event-?stream", re.IGNORECASE)  # server-sent events, or Amazon's frames
# wreq's errors share no base class.
_ERRORS = (TimeoutError, *(getattr(wreq, name) for name in wreq.exceptions.__all__))

type HeaderLookup = Callable[[str], str | None]


class Answer(Struct, gc=False):
    status: int
    body: bytes
    header: HeaderLookup


class Upload(Struct):
    """A multipart form with one file."""

    fields: Mapping[str, str]
    filename: str
    content: bytes


class EventStream(Protocol):
    """Joins server-sent events into one body. Both methods may raise CallError."""

    def feed(self, chunk: bytes) -> None: ...

    def finish(self) -> bytes: ...


class StatusError(Exception):
    """A download was answered with something other than its content."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


class HttpClient:
    """Raises CallError when no whole answer comes back."""

    def __init__(self, base_url: str, *, timeout_s: float, max_connections: int) -> None:
        self._timeout_s = timeout_s
        self._last_headers: tuple[Mapping[str, str], wreq.HeaderMap] | None = None
        proxy = proxy_for(base_url)
        uses_tls = any(urlsplit(url).scheme == "https" for url in (base_url, proxy or ""))
        self._client = wreq.Client(
            runtime=wreq.Runtime(workers=1),  # the shared runtime's threads would be missing after a fork
            http1_only=True,  # HTTP/2 re-sends a refused POST by itself
            redirect=wreq.redirect.Policy.none(),  # a redirect would carry the key to another host
            headers={"accept": "application/json", "user-agent": "perf-dagster"},
            timeout=timedelta(seconds=timeout_s),
            connect_timeout=timedelta(seconds=min(CONNECT_TIMEOUT_S, timeout_s / 2)),
            pool_idle_timeout=IDLE_CONNECTION_TIME,
            pool_max_idle_per_host=max_connections,
            tcp_keepalive=timedelta(seconds=30),
            dns_options=wreq.DnsOptions(system_dns=True),  # wreq's own resolver misses a VPN's names
            tls_verify=_trusted_certificates() if uses_tls else True,
            no_proxy=proxy is None,
            proxies=[_proxy(proxy)] if proxy else [],
        )

    async def close(self) -> None:
        self._client.close()

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | Upload | None,
        stream: EventStream | None = None,
    ) -> Answer:
        """If the server answers with events, `stream` joins them, and the timeout applies to each."""
        timeout_s = self._timeout_s
        options: wreq.Request
        if isinstance(body, bytes):
            options, size = {"headers": self._json_headers(headers), "body": body}, len(body)
        elif body is None:
            options, size = {"headers": dict(headers)}, 0
        else:
            options, size = {"headers": dict(headers), "multipart": _form(body)}, len(body.content)
        if size > LARGE_BODY_BYTES:
            timeout_s += size / SLOWEST_UPLOAD_BYTES_PER_S
            options["timeout"] = timedelta(seconds=timeout_s)
        try:
            if stream is None:
                return await _read(await self._client.request(_METHODS[method], url, **options))
            options["timeout"] = max(MAX_STREAM_TIME, timedelta(seconds=timeout_s))
            async with asyncio.timeout(timeout_s):
                response = await self._client.request(_METHODS[method], url, **options)
                header = _header_lookup(response)
                if not (response.status.is_success() and _EVENTS.search(header("content-type") or "")):
                    return await _read(response)
            async with aclosing(_chunks(response, self._timeout_s)) as chunks:
                async for chunk in chunks:
                    stream.feed(chunk)
            return Answer(response.status.as_int(), stream.finish(), header)
        except _ERRORS as error:
            raise CallError(self._fault(error)) from None

    async def download(self, url: str, headers: Mapping[str, str]) -> AsyncGenerator[bytes]:
        """Yields a body of any length. The timeout applies to each piece, not to the whole."""
        try:
            async with asyncio.timeout(self._timeout_s):
                response = await self._client.get(url, headers=dict(headers), timeout=MAX_DOWNLOAD_TIME)
                if response.status.as_int() != 200:
                    raise StatusError(await _read(response))
            async with aclosing(_chunks(response, self._timeout_s)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except _ERRORS as error:
            raise CallError(self._fault(error)) from None

    def _json_headers(self, headers: Mapping[str, str]) -> wreq.HeaderMap:
        """A job's calls mostly share their headers, which are then converted once."""
        if self._last_headers is None or self._last_headers[0] != headers:
            converted = wreq.HeaderMap({"content-type": "application/json", **headers})
            self._last_headers = dict(headers), converted
        return self._last_headers[1]

    def _fault(self, error: Exception) -> Fault:
        # wreq gives a Rust debug dump. The URL, which may hold a key, comes before its "source".
        details = str(error).partition(" source: ")[2].partition(", connect_info")[0]
        said = re.findall(r'(?:message|reason): "([^"]+)"', details) or re.findall(r"[A-Z]\w+", details)
        reason = said[-1] if said else type(error).__name__
        if isinstance(error, wreq.BuilderError):
            return Fault(FaultKind.FATAL, "bad_endpoint", f"Check base_url and headers: {reason}.")
        if isinstance(error, wreq.ConnectionError | wreq.ProxyConnectionError):
            return _connect_fault(reason)
        if isinstance(error, wreq.TimeoutError | TimeoutError) or reason == "TimedOut":
            return Fault(FaultKind.TIMEOUT, "timeout", f"No whole reply within {self._timeout_s:g} s.")
        return Fault(FaultKind.LOST, "connection", f"The connection broke after sending: {reason}.")


def _connect_fault(reason: str) -> Fault:
    """Nothing was sent, so nothing was billed."""
    if reason == "CERTIFICATE_VERIFY_FAILED":
        way_out = (
            "SSL_CERT_FILE is set: check that it holds this server's certificate authority."
            if os.environ.get("SSL_CERT_FILE")
            else "If your network has its own certificate authority, set SSL_CERT_FILE to its certificate."
        )
        message = f"The server's certificate is not trusted, has expired or names another host. {way_out}"
        return Fault(FaultKind.FATAL, "bad_certificate", message)
    if reason == "ProxyAuthRequired":
        message = "The proxy asks for a login. Put its user and password in HTTPS_PROXY."
        return Fault(FaultKind.FATAL, "proxy_auth", message)
    return Fault(FaultKind.UNREACHABLE, "connection", f"Could not connect: {reason}.")


def _trusted_certificates() -> wreq.CertStore:
    """Those of SSL_CERT_FILE if it is set. Otherwise the ones that Python trusts, and Mozilla's."""
    chosen = os.environ.get("SSL_CERT_FILE")
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(chosen or certifi.where())
    except OSError as error:
        raise BatchError(
            f"SSL_CERT_FILE names {chosen}, which is not a readable file of PEM certificates "
            f"({error.strerror}). Correct it or unset it."
        ) from None
    # Python lists only authorities. The default paths add SSL_CERT_DIR and a server's own certificate.
    return wreq.CertStore(der_certs=context.get_ca_certs(binary_form=True), default_paths=True)


def _proxy(url: str) -> wreq.Proxy:
    try:
        # urllib does not read address ranges in NO_PROXY, and wreq does.
        return wreq.Proxy.all(url, exclusion=urllib.request.getproxies().get("no", ""))
    except wreq.BuilderError:
        raise BatchError("HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not a valid URL. Correct it.") from None


async def _read(response: wreq.Response) -> Answer:
    length = response.content_length  # None if the body is compressed
    if length is not None and length <= MAX_REPLY_BYTES:
        return Answer(response.status.as_int(), bytes(await response.bytes()), _header_lookup(response))
    body = bytearray()
    async with response.stream() as frames:
        async for frame in frames:
            if isinstance(frame, memoryview):  # else trailers
                body += frame
            if len(body) > MAX_REPLY_BYTES:
                raise CallError(TOO_LARGE)
    return Answer(response.status.as_int(), bytes(body), _header_lookup(response))


async def _chunks(response: wreq.Response, timeout_s: float) -> AsyncGenerator[bytes]:
    async with response.stream() as frames:
        while True:
            async with asyncio.timeout(timeout_s):
                frame = await anext(frames, None)
            if frame is None:
                return
            if isinstance(frame, memoryview):
                yield bytes(frame)


def _header_lookup(response: wreq.Response) -> HeaderLookup:
    def header(name: str) -> str | None:
        value = response.headers.get(name)
        return None if value is None else str(value, "latin-1")

    return header


def _form(upload: Upload) -> wreq.Multipart:
    fields = [wreq.Part(name, value) for name, value in upload.fields.items()]
    return wreq.Multipart(*fields, wreq.Part("file", upload.content, filename=upload.filename))
