"""OpenAI's Batch API: upload a file, create a batch from it, download one or two files."""

import asyncio
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from msgspec import Raw, Struct

from perf_dagster.records import Fault, FaultKind, RequestSpec
from perf_dagster.wire.batches.client import (
    CANCELLED,
    CLOCK_SKEW_S,
    EXPIRED,
    UNREADABLE,
    BatchCallError,
    BatchClient,
    BatchStatus,
    Found,
    Result,
)
from perf_dagster.wire.endpoint import Endpoint
from perf_dagster.wire.faults import classify, error_in_reply
from perf_dagster.wire.http import Upload

IMPORT_POLL_S = 1.0

_AZURE_DEPLOYMENT = re.compile(r"(?<=/openai)/deployments/([^/?]+)")
_TOKEN_KEY = "perf_dagster_token"
_ENDED = ("completed", "failed", "expired", "cancelled")
_NO_OUTPUT = Fault(FaultKind.LOST, "incomplete_results", "A batch has answered rows, but no output file yet.")
_NOT_RUN = {"batch_expired": EXPIRED, "batch_cancelled": CANCELLED}


class _Counts(Struct):
    total: int = 0
    completed: int = 0
    failed: int = 0


class _Errors(Struct):
    data: list[dict[str, Any]] | None = None


class _Object(Struct):
    """A batch or a file."""

    id: str
    created_at: float = 0
    filename: str | None = None
    status: str | None = None
    metadata: dict[str, Any] | None = None
    input_file_id: str | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    request_counts: _Counts | None = None
    errors: _Errors | None = None


class _Page(Struct):
    data: list[_Object]
    has_more: bool = False


class _Response(Struct, gc=False):
    status_code: int | None = None
    body: Raw = Raw(b"null")


class _Line(Struct, gc=False):
    custom_id: str
    response: _Response | None = None
    error: Any = None


_decode_line = msgspec.json.Decoder(_Line).decode


class OpenAIBatches(BatchClient):
    max_requests = 50_000
    max_bytes = 199_000_000

    def __init__(self, endpoint: Endpoint, spec: RequestSpec) -> None:
        self._route = "/v1" + endpoint.format.path
        # Azure's older URLs name the deployment. Files and batches are outside it, so each line names it.
        if deployment := _AZURE_DEPLOYMENT.search(endpoint.address):
            spec = msgspec.structs.replace(spec, model=unquote(deployment[1]))
            self._route = endpoint.format.path
        super().__init__(endpoint, spec)

    def url(self, path: str, query: Mapping[str, str | int] | None = None) -> str:
        return _AZURE_DEPLOYMENT.sub("", super().url(path, query))

    def line(self, custom_id: str, prompt: bytes, files: Mapping[str, bytes]) -> bytes:
        body = Raw(self.builder.body([prompt], files))
        return msgspec.json.encode(
            {"custom_id": custom_id, "method": "POST", "url": self._route, "body": body}
        )

    async def upload(self, token: str, lines: Sequence[bytes]) -> str:
        upload = Upload({"purpose": "batch"}, _filename(token), b"\n".join([*lines, b""]))
        file = await self.call("POST", "/files", _Object, body=upload)
        for _ in range(int(self.endpoint.timeout_s / IMPORT_POLL_S)):
            if file.status not in ("pending", "running"):  # Azure makes no batch of a file before then
                break
            await asyncio.sleep(IMPORT_POLL_S)
            file = await self.call("GET", f"/files/{quote(file.id, '')}", _Object)
        return file.id

    async def create(self, token: str, file_id: str | None, lines: Sequence[bytes]) -> str:
        request = {
            "input_file_id": file_id,
            "endpoint": self._route,
            "completion_window": "24h",
            "metadata": {_TOKEN_KEY: token},
        }
        return (await self.call("POST", "/batches", _Object, body=msgspec.json.encode(request))).id

    async def find(
        self, token: str, file_id: str | None, rows: int, since: float, known_ids: Collection[str]
    ) -> Found:
        query: dict[str, str | int] = {"limit": 100}
        while True:
            page = await self.call("GET", "/batches", _Page, query=query)
            for batch in page.data:
                is_ours = (batch.metadata or {}).get(_TOKEN_KEY) == token
                if (is_ours or (file_id and batch.input_file_id == file_id)) and batch.id not in known_ids:
                    return Found(batch.id)
            if not page.has_more or not page.data:
                return Found(None)
            # The order of the list is not documented, so stop early only where it shows.
            first, last = page.data[0], page.data[-1]
            if last.created_at < min(first.created_at, since - CLOCK_SKEW_S):
                return Found(None)
            query["after"] = last.id

    async def status(self, batch_id: str) -> BatchStatus:
        batch = await self.call("GET", f"/batches/{quote(batch_id, '')}", _Object, names_a_batch=True)
        counts = batch.request_counts or _Counts()
        files = tuple(filter(None, [batch.output_file_id, batch.error_file_id]))
        if (
            batch.status in _ENDED
            and batch.status != "failed"
            and counts.completed
            and not batch.output_file_id
        ):
            raise BatchCallError(_NO_OUTPUT)
        # A batch that failed after running some rows has paid answers, and is collected like any other.
        refused = batch.status == "failed" and not batch.output_file_id
        return BatchStatus(
            batch_id=batch_id,
            ended=batch.status in _ENDED,
            state=batch.status or "unknown",
            done=counts.completed + counts.failed,
            total=counts.total,
            succeeded=counts.completed,
            rejection=self._connection.redacted(_rejection(batch)) if refused else None,
            result_files=files,
        )

    async def cancel(self, batch_id: str) -> None:
        await self._cancel(f"/batches/{quote(batch_id, '')}/cancel", batch_id)

    async def clean_up(self, token: str, file_id: str | None, status: BatchStatus | None) -> None:
        # Listed even when the id is known: an earlier upload may have landed without our hearing of it.
        doomed = {*await self._uploads(token), *(status.result_files if status else ())}
        for each in sorted(doomed | {file_id} if file_id else doomed):
            await self._delete(f"/files/{quote(each, '')}")

    async def _uploads(self, token: str) -> list[str]:
        query: dict[str, str | int] = {"purpose": "batch"}
        ids: list[str] = []
        while True:
            page = await self.call("GET", "/files", _Page, query=query)
            ids += [file.id for file in page.data if file.filename == _filename(token)]
            if not page.has_more or not page.data:
                return ids
            query["after"] = page.data[-1].id

    def result_paths(self, status: BatchStatus) -> list[str]:
        return [f"/files/{quote(file_id, '')}/content" for file_id in status.result_files]

    def parse_result(self, line: bytes) -> Result:
        parsed = _decode_line(line)
        response, error = parsed.response or _Response(), parsed.error
        if response.status_code == 200:
            return parsed.custom_id, self.reply(response.body)
        if isinstance(error, dict) and (not_run := _NOT_RUN.get(str(error.get("code")))):
            return parsed.custom_id, not_run
        if response.status_code and response.status_code >= 400:
            body = msgspec.json.encode(error) if error else bytes(response.body)
            return parsed.custom_id, classify(response.status_code, body)
        if error:
            return parsed.custom_id, error_in_reply(error).fault
        # With no usable status, a body that holds an answer was still paid for.
        return parsed.custom_id, self.reply(response.body) if parsed.response else UNREADABLE


def _filename(token: str) -> str:
    return f"perf-dagster-{token}.jsonl"


def _rejection(batch: _Object) -> Fault:
    errors = (batch.errors and batch.errors.data) or [{"message": "no reason given"}]
    for error in errors:
        if error.get("code") == "token_limit_exceeded":
            return Fault(FaultKind.THROTTLED, "batch_queue_full", str(error.get("message")))
    fault = classify(400, msgspec.json.encode(errors[0]))
    if fault.kind is FaultKind.FATAL:
        return fault
    where = f" at line {errors[0]['line']}" if errors[0].get("line") else ""
    message = f"The provider refused the batch{where}: {errors[0].get('message')}"
    return Fault(FaultKind.BAD_REQUEST, "batch_rejected", message)
