"""The only module that knows the HTTP library. It never retries and never follows a redirect.

Use it from a worker thread: on the main thread, pyreqwest 0.17 sometimes aborts the process at exit.
"""

import asyncio
import ipaddress
import urllib.request
from collections.abc import AsyncGenerator, Callable, Mapping
from datetime import timedelta
from urllib.parse import urlsplit

from msgspec import Struct
from pyreqwest.client import ClientBuilder
from pyreqwest.exceptions import (
    BuilderError,
    ConnectError,
    ConnectTimeoutError,
    PyreqwestError,
    RequestTimeoutError,
)
from pyreqwest.multipart import FormBuilder, PartBuilder
from pyreqwest.proxy import ProxyBuilder
from pyreqwest.request import RequestBody, StreamRequest
from pyreqwest.response import Response

from perf_dagster.records import BatchError, Fault, FaultKind
from perf_dagster.wire.faults import CallError

MAX_REPLY_BYTES = 32 * 2**20  # after decompression
READ_BYTES = 2**16
CONNECT_TIMEOUT_S = 10.0
MAX_DOWNLOAD_TIME = timedelta(hours=6)
LARGE_BODY_BYTES = 2**20  # above this, the time to send a body is added to the timeout
SLOWEST_UPLOAD_BYTES_PER_S = 100_000
# Many servers close an idle connection after 5 s, and a request that meets the close looks lost.
IDLE_CONNECTION_TIME = timedelta(seconds=4)

TOO_LARGE = Fault(FaultKind.LOST, "reply_too_large", f"The reply is over {MAX_REPLY_BYTES >> 20} MiB.")

HeaderLookup = Callable[[str], str | None]


class Answer(Struct, gc=False):
    status: int
    body: bytes
    header: HeaderLookup


class Upload(Struct):
    """A multipart form with one file."""

    fields: Mapping[str, str]
    filename: str
    content: bytes


class StatusError(Exception):
    """A download was answered with something other than its content."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


class HttpClient:
    """Raises CallError when no whole answer comes back."""

    def __init__(self, base_url: str, *, timeout_s: float, max_connections: int) -> None:
        self._timeout_s = timeout_s
        self._pattern: tuple[object, StreamRequest] | None = None
        builder = (
            ClientBuilder()
            .runtime_multithreaded(True)  # one thread waits for the GIL while another serves the sockets
            .http1_only()  # HTTP/2 re-sends a refused POST by itself
            .follow_redirects(False)  # a redirect would carry the key to another host
            .user_agent("perf-dagster")
            .default_headers({"accept": "application/json"})
            .timeout(timedelta(seconds=timeout_s))
            .connect_timeout(timedelta(seconds=min(CONNECT_TIMEOUT_S, timeout_s / 2)))
            .pool_idle_timeout(IDLE_CONNECTION_TIME)
            .pool_max_idle_per_host(max_connections)
            .tcp_keepalive(timedelta(seconds=30))
            .no_proxy()
        )
        try:
            if proxy := proxy_for(base_url):
                # urllib does not read address ranges in NO_PROXY, and pyreqwest does.
                builder = builder.proxy(
                    ProxyBuilder.all(proxy).no_proxy(urllib.request.getproxies().get("no"))
                )
            self._client = builder.build()
        except ValueError:
            raise BatchError(
                "Could not set up an HTTP client. Check that HTTPS_PROXY and HTTP_PROXY are valid URLs, and "
                "that this machine has CA certificates (install ca-certificates, or set SSL_CERT_FILE)."
            ) from None

    async def close(self) -> None:
        await self._client.close()

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | Upload | None
    ) -> Answer:
        try:
            async with self._request(method, url, headers, body) as response:
                return await _read(response)
        except PyreqwestError as error:
            raise CallError(self._fault(error)) from None

    def _request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | Upload | None
    ) -> StreamRequest:
        """A job's calls differ only in their bodies, and copying a request is quicker than building one."""
        if not isinstance(body, bytes) or len(body) > LARGE_BODY_BYTES:
            return self._build(method, url, headers, body)
        if self._pattern is None or self._pattern[0] != (method, url, headers):
            self._pattern = (method, url, headers), self._build(method, url, headers, b"")
        return StreamRequest.from_request_and_body(self._pattern[1], RequestBody.from_bytes(body))

    def _build(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | Upload | None
    ) -> StreamRequest:
        request = self._client.request(method, url)
        size = 0
        if isinstance(body, bytes):
            request = request.header("content-type", "application/json").body_bytes(body)
            size = len(body)
        elif body is not None:
            request = request.multipart(_form(body))
            size = len(body.content)
        if size > LARGE_BODY_BYTES:
            sending_s = size / SLOWEST_UPLOAD_BYTES_PER_S
            request = request.timeout(timedelta(seconds=self._timeout_s + sending_s))
        return request.headers(headers).build_streamed()

    async def download(self, url: str, headers: Mapping[str, str]) -> AsyncGenerator[bytes]:
        """Yields a body of any length. The timeout applies to each piece, not to the whole."""
        try:
            request = self._client.get(url).headers(headers).timeout(MAX_DOWNLOAD_TIME)
            stream = request.streamed_read_buffer_limit(1).build_streamed()
            response = await asyncio.wait_for(stream.__aenter__(), self._timeout_s)
            try:
                if response.status != 200:
                    raise StatusError(await asyncio.wait_for(_read(response), self._timeout_s))
                reader = response.body_reader
                while (chunk := await asyncio.wait_for(reader.read_chunk(), self._timeout_s)) is not None:
                    yield chunk.to_bytes()
            finally:
                await stream.__aexit__(None, None, None)
        except (PyreqwestError, TimeoutError) as error:
            raise CallError(self._fault(error)) from None

    def _fault(self, error: Exception) -> Fault:
        causes = (getattr(error, "details", None) or {}).get("causes") or [{"message": type(error).__name__}]
        reason = causes[-1]["message"]  # the first cause holds the URL; the last says what happened
        if isinstance(error, BuilderError):
            return Fault(FaultKind.FATAL, "bad_endpoint", f"Check base_url and headers: {reason}.")
        if isinstance(error, ConnectError) and "certificate" in reason:
            way_out = "If your network has its own certificate authority, set SSL_CERT_FILE."
            return Fault(FaultKind.FATAL, "bad_certificate", f"Could not connect: {reason}. {way_out}")
        if isinstance(error, ConnectError | ConnectTimeoutError):
            return Fault(FaultKind.UNREACHABLE, "connection", f"Could not connect: {reason}.")
        if isinstance(error, RequestTimeoutError | TimeoutError):
            return Fault(FaultKind.TIMEOUT, "timeout", f"No whole reply within {self._timeout_s:g} s.")
        return Fault(FaultKind.LOST, "connection", f"The connection broke after sending: {reason}.")


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for this URL. This machine is always reached directly."""
    parts = urlsplit(url)
    if _is_loopback(parts.hostname or "") or urllib.request.proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def _read(response: Response) -> Answer:
    reader = response.body_reader
    chunks = []
    size = 0
    while (chunk := await reader.read(READ_BYTES)) is not None:
        size += len(chunk)
        if size > MAX_REPLY_BYTES:
            raise CallError(TOO_LARGE)
        chunks.append(chunk)
        if len(chunk) < READ_BYTES:  # only the end of the body cuts a read short
            break
    return Answer(response.status, b"".join(chunks), response.get_header)


def _form(upload: Upload) -> FormBuilder:
    form = FormBuilder()
    for name, value in upload.fields.items():
        form = form.text(name, value)
    return form.part("file", PartBuilder.from_bytes(upload.content).file_name(upload.filename))
