"""OpenAI's Batch API."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from perf_dagster.testing.apis import Api, Body, Completion, api_at
from perf_dagster.testing.batches.batch import REJECTION, WINDOW_S, Batch, Ending, embedded, json_line
from perf_dagster.testing.batches.collection import Collection, page
from perf_dagster.testing.batches.openai_files import File, OpenAIFiles
from perf_dagster.testing.batches.openai_input import InputFile, batch_fault, read_input
from perf_dagster.testing.http import Request, parse
from perf_dagster.testing.model import Model
from perf_dagster.testing.script import Error, Raw, Rejected
from perf_dagster.testing.vendors import OPENAI, new_id

_STATUSES = {"complete": "completed", "expire": "expired", "reject": "failed", "cancel": "cancelled"}

_Metadata = dict[Annotated[str, Meta(max_length=64)], Annotated[str, Meta(max_length=512)]]


class _Creation(Struct):
    input_file_id: str
    endpoint: str
    completion_window: Literal["24h"]
    metadata: Annotated[_Metadata, Meta(max_length=16)] | None = None


_CREATION = msgspec.json.Decoder(_Creation)


class OpenAIBatch(Batch):
    def __init__(
        self,
        model: Model,
        request: Request,
        api: Api,
        creation: _Creation,
        source: InputFile,
        files: OpenAIFiles,
    ) -> None:
        super().__init__("batch_", model, request, api, source.rows)
        self.source = source
        self._creation = creation
        self._files = files
        self._validated = False
        self._lines = {"output": bytearray(), "error": bytearray()}
        self._counts = {"output": 0, "error": 0}
        self._file_ids: dict[str, str] = {}
        self._input_tokens = self._output_tokens = self._cached_tokens = 0

    def advance(self) -> None:
        if self.source.fault is not None:
            self._end("reject")
        else:
            self._validated = True
            super().advance()

    def describe(self) -> Body:
        if self.ending is not None:
            status = _STATUSES[self.ending]
        elif self.cancel_asked_at is not None:
            status = "cancelling"
        else:
            status = "in_progress" if self._validated else "validating"
        counted = self._validated and status != "failed"
        fault = self.source.fault or batch_fault(REJECTION.code, REJECTION.message)
        ended_at = self.ended_at and int(self.ended_at)
        return {
            "id": self.id,
            "object": "batch",
            **msgspec.structs.asdict(self._creation),
            "model": self.source.model,
            "status": status,
            "errors": {"object": "list", "data": [fault]} if status == "failed" else None,
            "output_file_id": self._file_ids.get("output"),
            "error_file_id": self._file_ids.get("error"),
            "created_at": int(self.created_at),
            "in_progress_at": int(self.created_at) if counted else None,
            "expires_at": int(self.created_at) + WINDOW_S,
            "finalizing_at": ended_at if status == "completed" else None,
            "cancelling_at": self.cancel_asked_at and int(self.cancel_asked_at),
            **{f"{final}_at": ended_at if status == final else None for final in _STATUSES.values()},
            "request_counts": {
                "total": self.total if counted else 0,
                "completed": self._counts["output"],
                "failed": self._counts["error"],
            },
            "usage": {
                "input_tokens": self._input_tokens,
                "input_tokens_details": {"cached_tokens": self._cached_tokens},
                "output_tokens": self._output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": self._input_tokens + self._output_tokens,
            },
        }

    def _write_result(self, custom_id: str, result: Body | Error | Raw, billed: list[Completion]) -> None:
        for completion in billed:
            self._input_tokens += completion.input_tokens
            self._output_tokens += completion.output_tokens
            self._cached_tokens += completion.cache_read_tokens
        body: object
        if isinstance(result, Error):
            status, body = result.status, OPENAI.error_body(result)
        elif isinstance(result, Raw):
            status, body = result.status, embedded(result)
        else:
            status, body = 200, result
        response = {"status_code": status, "request_id": new_id("req_"), "body": body}
        self._write("output" if status == 200 else "error", custom_id, response, None)

    def _write_unfinished(self, custom_id: str, ending: Ending) -> None:
        if ending != "reject":
            status = _STATUSES[ending]
            error = {"code": f"batch_{status}", "message": f"The batch was {status} before this request ran."}
            self._write("error", custom_id, None, error)

    def _write(self, kind: str, custom_id: str, response: Body | None, error: Body | None) -> None:
        line = {"id": new_id("batch_req_"), "custom_id": custom_id, "response": response, "error": error}
        self._lines[kind] += json_line(line)
        self._counts[kind] += 1

    def _end(self, ending: Ending) -> None:
        super()._end(ending)
        for kind, lines in self._lines.items():
            if lines:
                file = File(self.owner, f"{self.id}_{kind}.jsonl", "batch_output", bytes(lines))
                self._file_ids[kind] = self._files.store(file).id
        self._lines.clear()
        self.source.rows = []


class OpenAIBatches:
    def __init__(self, model: Model, files: OpenAIFiles) -> None:
        self.collection = Collection[OpenAIBatch](model, "batch")
        self._model = model
        self._files = files

    def create(self, request: Request) -> Body:
        creation: _Creation = parse(request.body, _CREATION)
        api = api_at(creation.endpoint)
        if api is None or api.vendor is not OPENAI:
            raise Rejected(400, f"endpoint: {creation.endpoint!r} cannot be batched")
        file = self._files.collection.get(request, creation.input_file_id)
        if file.purpose != "batch":
            raise Rejected(400, "input_file_id: the file's purpose must be 'batch'")
        if self._model.settings.out_of_credit:
            raise Rejected(400, "Billing hard limit has been reached", "billing_hard_limit_reached")

        source = read_input(file.content, creation.endpoint, api, request, self._model.settings)
        source.fault = source.fault or self._queue_fault(source)
        batch = OpenAIBatch(self._model, request, api, creation, source, self._files)
        self.collection.items[batch.id] = batch
        return batch.describe()

    def list(self, request: Request) -> Body:
        batches = self.collection.newest_first(request)
        return {"object": "list", **page(batches, request.query(), default_limit=20, max_limit=100)}

    def _queue_fault(self, source: InputFile) -> Body | None:
        limit = self._model.settings.batch_max_queued_tokens
        queued = sum(
            batch.source.tokens
            for batch in self.collection.items.values()
            if batch.ending is None and batch.source.model == source.model
        )
        if limit is None or queued + source.tokens <= limit:
            return None
        message = f"Enqueued token limit reached for {source.model}. Limit: {limit:,} enqueued tokens."
        return batch_fault("token_limit_exceeded", message)
