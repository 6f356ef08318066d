"""Reads and checks the input file of an OpenAI batch."""

from typing import Literal

import msgspec
from msgspec import Struct

from perf_dagster.testing.apis import Api, Body
from perf_dagster.testing.batches.batch import Row
from perf_dagster.testing.http import Request
from perf_dagster.testing.script import Rejected
from perf_dagster.testing.settings import Settings

MAX_REQUESTS = 50_000  # and as many embedding inputs


class _Line(Struct, gc=False):
    custom_id: str
    method: Literal["POST"]
    url: str
    body: msgspec.Raw


class InputFile(Struct):
    rows: list[Row] = []
    model: str | None = None
    tokens: int = 0
    fault: Body | None = None  # why the batch will fail


_LINE = msgspec.json.Decoder(_Line)


def batch_fault(code: str | None, message: str, line: int | None = None) -> Body:
    return {"code": code, "line": line, "message": message, "param": None}


def read_input(content: bytes, endpoint: str, api: Api, request: Request, settings: Settings) -> InputFile:
    """A fault in the file fails the whole batch, but only after it has been created."""
    source = InputFile()
    ids: set[str] = set()
    inputs, limit = 0, settings.batch_max_requests or MAX_REQUESTS
    for number, text in enumerate(content.splitlines(), 1):
        try:
            line = _LINE.decode(text)
        except (ValueError, RecursionError) as error:
            return InputFile(fault=batch_fault("invalid_json_line", str(error), number))
        if line.custom_id in ids:
            return InputFile(fault=batch_fault("duplicate_custom_id", "This custom_id is repeated.", number))
        if line.url != endpoint:
            return InputFile(fault=batch_fault("mismatched_endpoint", f"The url must be {endpoint}.", number))
        ids.add(line.custom_id)
        source.rows.append((line.custom_id, line.body))
        try:
            asked = api.read(line.body, request)
        except Rejected:  # it fails alone, when its turn comes
            inputs += 1
            continue
        source.model = source.model or asked.model
        if asked.model != source.model:
            return InputFile(fault=batch_fault("mismatched_model", "A batch takes one model.", number))
        inputs += len(asked.questions)
        source.tokens += sum(question.input_tokens for question in asked.questions)

    models = settings.models
    if not source.rows:
        source.fault = batch_fault("empty_file", "The input file is empty.")
    elif inputs > limit:
        source.fault = batch_fault(
            "too_many_tasks", f"The batch has {inputs} requests; the limit is {limit}."
        )
    elif models is not None and source.model is not None and source.model not in models:
        source.fault = batch_fault("model_not_found", f"The model `{source.model}` does not exist.", 1)
    return source
