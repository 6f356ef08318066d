"""Anthropic's Message Batches API."""

from collections import Counter
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from perf_dagster.testing.apis import MESSAGES, Body, Completion
from perf_dagster.testing.batches.batch import REJECTION, WINDOW_S, Batch, Ending, Row, embedded, json_line
from perf_dagster.testing.batches.collection import Collection, page
from perf_dagster.testing.http import Request, parse
from perf_dagster.testing.model import Model
from perf_dagster.testing.script import Error, Raw, Rejected
from perf_dagster.testing.vendors import ANTHROPIC, rfc3339

MAX_REQUESTS = 100_000
MAX_BYTES = 256 * 10**6
_RESULT_TYPES = ("succeeded", "errored", "canceled", "expired")


class _Line(Struct, gc=False):
    custom_id: Annotated[str, Meta(pattern=r"\A[a-zA-Z0-9_-]{1,64}\Z")]
    params: msgspec.Raw


class _Creation(Struct):
    requests: Annotated[list[_Line], Meta(min_length=1)]


_CREATION = msgspec.json.Decoder(_Creation)


class AnthropicBatch(Batch):
    def __init__(self, model: Model, request: Request, rows: list[Row]) -> None:
        super().__init__("msgbatch_", model, request, MESSAGES, rows)
        self.results = bytearray()
        self._counts = Counter[str]()

    def describe(self) -> Body:
        ended = self.ending is not None
        running = "in_progress" if self.cancel_asked_at is None else "canceling"
        host = self._request.text_headers().get("host")
        batches_path = self._request.path.partition("?")[0].rstrip("/")
        return {
            "id": self.id,
            "type": "message_batch",
            "processing_status": "ended" if ended else running,
            # Every request counts as processing until the whole batch has ended.
            "request_counts": {
                "processing": 0 if ended else self.total,
                **{kind: self._counts[kind] if ended else 0 for kind in _RESULT_TYPES},
            },
            "created_at": rfc3339(self.created_at),
            "expires_at": rfc3339(self.created_at + WINDOW_S),
            "ended_at": self.ended_at and rfc3339(self.ended_at),
            "cancel_initiated_at": self.cancel_asked_at and rfc3339(self.cancel_asked_at),
            "archived_at": None,
            "results_url": f"http://{host}{batches_path}/{self.id}/results" if ended else None,
        }

    def _write_result(self, custom_id: str, result: Body | Error | Raw, billed: list[Completion]) -> None:
        if isinstance(result, Error):
            self._write(custom_id, "errored", error=ANTHROPIC.error_body(result))
        elif not isinstance(result, Raw):
            self._write(custom_id, "succeeded", message=result)
        elif billed:
            self._write(custom_id, "succeeded", message=embedded(result))
        else:
            self._write(custom_id, "errored", error=embedded(result))

    def _write_unfinished(self, custom_id: str, ending: Ending) -> None:
        if ending == "reject":  # Anthropic rejects requests, never a batch
            self._write_result(custom_id, Error(REJECTION.status, REJECTION.message), [])
        else:
            self._write(custom_id, "canceled" if ending == "cancel" else "expired")

    def _write(self, custom_id: str, kind: str, **content: object) -> None:
        self.results += json_line({"custom_id": custom_id, "result": {"type": kind, **content}})
        self._counts[kind] += 1


class AnthropicBatches:
    def __init__(self, model: Model) -> None:
        self.collection = Collection[AnthropicBatch](model, "message batch")
        self._model = model

    def create(self, request: Request) -> Body:
        settings = self._model.settings
        if settings.out_of_credit:
            raise Rejected(ANTHROPIC.out_of_credit.status, ANTHROPIC.out_of_credit.message)
        if len(request.body) > (limit := settings.batch_max_bytes or MAX_BYTES):
            raise Rejected(413, f"The batch has {len(request.body)} bytes; the limit is {limit}.")
        rows = [(line.custom_id, line.params) for line in parse(request.body, _CREATION).requests]
        if len(rows) > (limit := settings.batch_max_requests or MAX_REQUESTS):
            raise Rejected(400, f"requests: the batch has {len(rows)}; the limit is {limit}")
        if len(dict(rows)) < len(rows):
            raise Rejected(400, "requests: each custom_id must be unique")
        queued = sum(batch.total for batch in self.collection.items.values() if batch.ending is None)
        if (most := settings.batch_max_queued_requests) and queued + len(rows) > most:
            raise Rejected(
                429, f"This batch would pass the limit of {most} requests in the processing queue."
            )

        batch = AnthropicBatch(self._model, request, rows)
        self.collection.items[batch.id] = batch
        return batch.describe()

    def list(self, request: Request) -> Body:
        return page(self.collection.newest_first(request), request.query(), default_limit=20, max_limit=1000)

    def results(self, request: Request, batch_id: str) -> bytes:
        return bytes(self._ended(request, batch_id).results)

    def delete(self, request: Request, batch_id: str) -> Body:
        del self.collection.items[self._ended(request, batch_id).id]
        return {"id": batch_id, "message_batch_id": batch_id, "type": "message_batch_deleted"}

    def _ended(self, request: Request, batch_id: str) -> AnthropicBatch:
        batch = self.collection.get(request, batch_id)
        if batch.ending is None:
            raise Rejected(400, f"Batch {batch_id} has not ended yet.")
        return batch
