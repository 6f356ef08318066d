"""One interface to the providers' Batch APIs. Nothing here retries or remembers."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import aclosing
from typing import Self

import msgspec
from msgspec import Struct

from perf_dagster.records import BatchError, Fault, FaultKind, Reply, RequestSpec
from perf_dagster.wire.builder import RequestBuilder
from perf_dagster.wire.connection import Connection
from perf_dagster.wire.endpoint import Endpoint
from perf_dagster.wire.faults import CallError
from perf_dagster.wire.http import MAX_REPLY_BYTES, TOO_LARGE, Upload
from perf_dagster.wire.replies import mended, read_replies

CLOCK_SKEW_S = 900.0  # how far our clock may be ahead of the provider's
PIECE_ROWS = 1000
PIECE_BYTES = 4 * 2**20

EXPIRED = Fault(FaultKind.PASSING, "batch_expired", "The provider's batch expired before this row ran.")
CANCELLED = Fault(FaultKind.PASSING, "batch_cancelled", "The provider's batch was cancelled before this row.")
UNREADABLE = Fault(
    FaultKind.LOST, "unreadable_reply", "This row's line in the batch's results is unreadable."
)

_BROKE_OFF = Fault(FaultKind.LOST, "connection", "The batch's results end in the middle of a line.")
_CUSTOM_ID = re.compile(rb'"custom_id"\s*:\s*"([\w-]{1,64})"')
_GONE = (
    "The provider does not know this batch or its results. They may have been deleted, or the API key "
    "may now belong to another project: if so, go back to a key of the project that submitted it."
)
_NO_BATCH_API = 'This server has no Batch API at this base_url. Use delivery="live".'

type Result = tuple[str, Reply | Fault]


class BatchCallError(CallError):
    """A call to the Batch API failed. `status` is None if no HTTP status came back."""


class BatchStatus(Struct, frozen=True, kw_only=True):
    batch_id: str
    ended: bool
    state: str  # in the provider's words
    done: int
    total: int
    succeeded: int = 0
    rejection: Fault | None = None  # the whole batch was refused, and nothing billed
    result_files: tuple[str, ...] = ()


class Found(Struct, frozen=True):
    batch_id: str | None
    undecided: bool = False  # a batch that may be ours has not ended, so there is no telling yet


class BatchClient(ABC):
    """An async context manager. A token is 32 hex digits, and a custom id starts with f"{token}-"."""

    max_requests: int
    max_bytes: int  # of lines; room is left for what goes between them

    def __init__(self, endpoint: Endpoint, spec: RequestSpec) -> None:
        self.builder = RequestBuilder(endpoint, spec)
        self.endpoint = endpoint
        self._connection = Connection(endpoint, spec, max_connections=4)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()

    @abstractmethod
    def line(self, custom_id: str, prompt: bytes, files: Mapping[str, bytes]) -> bytes:
        """One request, with no newline. Raises BatchError for a row that cannot be carried."""

    @abstractmethod
    async def upload(self, token: str, lines: Sequence[bytes]) -> str | None:
        """The file's id; None where the provider has no upload step."""

    @abstractmethod
    async def create(self, token: str, file_id: str | None, lines: Sequence[bytes]) -> str:
        """The batch's id. After a failure the batch may exist all the same: `find` it."""

    @abstractmethod
    async def find(
        self, token: str, file_id: str | None, rows: int, since: float, known_ids: Collection[str]
    ) -> Found:
        """Looks for the batch of a `create` begun at `since` (epoch seconds), other than `known_ids`."""

    @abstractmethod
    async def status(self, batch_id: str) -> BatchStatus: ...

    @abstractmethod
    async def cancel(self, batch_id: str) -> None:
        """Finished rows stay. Cancelling a batch that has ended does nothing."""

    @abstractmethod
    async def clean_up(self, token: str, file_id: str | None, status: BatchStatus | None) -> None:
        """Deletes the rows' copies at the provider, results included. Safe to repeat."""

    @abstractmethod
    def result_paths(self, status: BatchStatus) -> list[str]:
        """Where the results are, as JSON Lines. Each path is added to the base URL."""

    @abstractmethod
    def parse_result(self, line: bytes) -> Result:
        """A line's custom id, and `reply` of its body, or its fault."""

    def url(self, path: str, query: Mapping[str, str | int] | None = None) -> str:
        return self.endpoint.url(path, query)

    async def results(self, status: BatchStatus) -> AsyncGenerator[list[Result]]:
        """Results by custom id, in any order. A row that is not among them has none."""
        piece: list[Result] = []
        size = 0
        try:
            for path in self.result_paths(status):
                async with aclosing(self._lines(path)) as lines:
                    async for line in lines:
                        if result := self._result(line):
                            piece.append(result)
                            size += len(line)
                        if len(piece) >= PIECE_ROWS or size >= PIECE_BYTES:
                            yield piece
                            piece, size = [], 0
        except CallError as error:
            if piece:
                yield piece
            raise self._failure(error.fault, error.status, _GONE) from None
        if piece:
            yield piece

    async def _lines(self, path: str) -> AsyncGenerator[bytes]:
        """Of a line that is over the limit, only enough is kept to tell so."""
        pending = bytearray()
        async with aclosing(self._connection.download(self.url(path))) as chunks:
            async for chunk in chunks:
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    yield bytes(pending) + end
                    pending.clear()
                if len(pending) <= MAX_REPLY_BYTES:
                    pending += rest
        if pending.strip() and not pending.rstrip().endswith(b"}"):
            raise CallError(_BROKE_OFF)  # the only sign, when the server states no length
        yield bytes(pending)

    def _result(self, line: bytes) -> Result | None:
        if len(line) <= MAX_REPLY_BYTES:
            try:
                try:
                    custom_id, outcome = self.parse_result(line)
                except msgspec.DecodeError, UnicodeDecodeError:
                    custom_id, outcome = self.parse_result(mended(line))
                if isinstance(outcome, Fault):
                    outcome = self._connection.redacted(outcome)
                return custom_id, outcome
            except ValueError, RecursionError:
                pass
        named = _CUSTOM_ID.search(line)
        return (
            (named[1].decode(), TOO_LARGE if len(line) > MAX_REPLY_BYTES else UNREADABLE) if named else None
        )

    def reply(self, body: bytes | msgspec.Raw) -> Reply | Fault:
        replies = read_replies(self.endpoint.format, bytes(body), [1])
        return replies if isinstance(replies, Fault) else replies[0]

    async def call[T](
        self,
        method: str,
        path: str,
        into: type[T],
        *,
        body: bytes | Upload | None = None,
        query: Mapping[str, str | int] | None = None,
        names_a_batch: bool = False,
    ) -> T:
        """Sends with the format's credentials, and reads the JSON reply. Raises BatchCallError."""
        try:
            answer = await self._connection.send(method, self.url(path, query), body)
        except CallError as error:
            raise self._failure(error.fault, None) from None
        if not 200 <= answer.status < 300:
            fault = self._connection.refusal(answer)
            raise self._failure(fault, answer.status, _GONE if names_a_batch else None)
        try:
            return msgspec.json.decode(answer.body or b"null", type=into)
        except (ValueError, RecursionError) as error:
            fault = Fault(FaultKind.LOST, "unreadable_reply", f"The Batch API's reply is unreadable: {error}")
            raise self._failure(fault, answer.status) from None

    async def _cancel(self, path: str, batch_id: str) -> None:
        try:
            await self.call("POST", path, object, body=b"", names_a_batch=True)
        except BatchCallError as error:
            if error.status not in (400, 409) or not (await self.status(batch_id)).ended:
                raise

    async def _delete(self, path: str) -> None:
        try:
            await self.call("DELETE", path, object)
        except BatchCallError as error:
            if error.status != 404:
                raise

    def _failure(self, fault: Fault, status: int | None, if_gone: str | None = None) -> BatchCallError:
        if status == 404 and if_gone:
            fault = Fault(FaultKind.FATAL, "batch_not_found", if_gone)
        elif fault.cause in ("not_found", "not_supported"):
            fault = Fault(FaultKind.FATAL, "no_batch_api", f"{_NO_BATCH_API} (HTTP {status})")
        return BatchCallError(self._connection.redacted(fault), status)


def batch_client(endpoint: Endpoint, spec: RequestSpec) -> BatchClient:
    if endpoint.format.batch_api is None:
        raise BatchError('This provider has no Batch API that can be used here. Use delivery="live".')
    client: BatchClient = endpoint.format.batch_api(endpoint, spec)
    return client
