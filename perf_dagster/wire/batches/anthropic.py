"""Anthropic's Message Batches. A batch has no name, so only its results can prove that it is ours."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

from perf_dagster.records import Fault, FaultKind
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
from perf_dagster.wire.faults import error_in_reply

_BATCHES = "/v1/messages/batches"
_NOT_RUN = {"expired": EXPIRED, "canceled": CANCELLED}


class _Batch(Struct):
    id: str
    processing_status: str
    created_at: datetime
    request_counts: dict[str, int]

    def status(self) -> BatchStatus:
        total = sum(self.request_counts.values())
        return BatchStatus(
            batch_id=self.id,
            ended=self.processing_status == "ended",
            state=self.processing_status,
            done=total - self.request_counts.get("processing", 0),
            total=total,
            succeeded=self.request_counts.get("succeeded", 0),
        )


class _Page(Struct):
    data: list[_Batch]
    has_more: bool = False


class _Outcome(Struct, gc=False):
    type: str
    message: Raw = Raw(b"null")
    error: Any = None


class _Line(Struct, gc=False):
    custom_id: str
    result: _Outcome


_decode_line = msgspec.json.Decoder(_Line).decode


class AnthropicBatches(BatchClient):
    max_requests = 100_000
    max_bytes = 255_000_000

    def line(self, custom_id: str, prompt: bytes, files: Mapping[str, bytes]) -> bytes:
        return msgspec.json.encode(
            {"custom_id": custom_id, "params": Raw(self.builder.body([prompt], files))}
        )

    async def upload(self, token: str, lines: Sequence[bytes]) -> None:
        return None

    async def create(self, token: str, file_id: str | None, lines: Sequence[bytes]) -> str:
        body = msgspec.json.encode({"requests": [Raw(line) for line in lines]})
        return (await self.call("POST", _BATCHES, _Batch, body=body)).id

    async def find(
        self, token: str, file_id: str | None, rows: int, since: float, known_ids: Collection[str]
    ) -> Found:
        undecided = False
        latest = since + self.endpoint.timeout_s + CLOCK_SKEW_S
        for batch in await self._created_since(since - CLOCK_SKEW_S):
            status = batch.status()
            if status.total != rows or status.batch_id in known_ids:
                continue
            if not status.ended:
                undecided |= batch.created_at.timestamp() <= latest
            elif await self._is_ours(status, token):
                return Found(status.batch_id)
        return Found(None, undecided)

    async def status(self, batch_id: str) -> BatchStatus:
        return (await self.call("GET", _path(batch_id), _Batch, names_a_batch=True)).status()

    async def cancel(self, batch_id: str) -> None:
        await self._cancel(f"{_path(batch_id)}/cancel", batch_id)

    async def clean_up(self, token: str, file_id: str | None, status: BatchStatus | None) -> None:
        if status and status.ended:
            await self._delete(_path(status.batch_id))

    async def _created_since(self, earliest: float) -> list[_Batch]:
        query: dict[str, str | int] = {"limit": 100}
        batches: list[_Batch] = []
        while True:
            page = await self.call("GET", _BATCHES, _Page, query=query)  # newest first
            recent = [batch for batch in page.data if batch.created_at.timestamp() >= earliest]
            batches += recent
            if not page.has_more or not recent or len(recent) < len(page.data):
                return batches
            query["after_id"] = recent[-1].id

    async def _is_ours(self, status: BatchStatus, token: str) -> bool:
        async with aclosing(self.results(status)) as pieces:
            async for piece in pieces:
                return any(custom_id.startswith(f"{token}-") for custom_id, _ in piece)
        message = f"Batch {status.batch_id} may be ours, but its results, which would tell, are unreadable."
        raise BatchCallError(Fault(FaultKind.LOST, "unreadable_reply", message))

    def result_paths(self, status: BatchStatus) -> list[str]:
        # Not the batch's results_url, which would take the key past a gateway to another host.
        return [f"{_path(status.batch_id)}/results"]

    def parse_result(self, line: bytes) -> Result:
        parsed = _decode_line(line)
        outcome = parsed.result
        if outcome.type == "succeeded":
            return parsed.custom_id, self.reply(outcome.message)
        if outcome.type == "errored":
            return parsed.custom_id, error_in_reply(outcome.error).fault
        return parsed.custom_id, _NOT_RUN.get(outcome.type, UNREADABLE)


def _path(batch_id: str) -> str:
    return f"{_BATCHES}/{quote(batch_id, '')}"
