"""OpenAI's Responses API."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import msgspec
from msgspec import Raw, Struct

from perf_dagster.records import BatchError, FilePart, Finish, LinkPart, Reply, RequestSpec, TextPart, Token
from perf_dagster.wire.faults import error_in_reply, unusable
from perf_dagster.wire.format import Request
from perf_dagster.wire.formats.logprobs import read_tokens
from perf_dagster.wire.formats.openai_base import OpenAITextFormat, named_schema
from perf_dagster.wire.formats.usage import openai_usage
from perf_dagster.wire.media import PDF, PDF_NAME, data_url
from perf_dagster.wire.params import with_output_format
from perf_dagster.wire.server import Server
from perf_dagster.wire.streams import ResponsesStream

MIN_OUTPUT_CAP = 16
_NULL = Raw(b"null")


class _Part(Struct, gc=False):
    type: str = ""
    text: str | None = None
    refusal: str | None = None


class _Item(Struct, gc=False):
    type: str = ""
    phase: str | None = None
    content: list[_Part] | None = None


class _Incomplete(Struct, gc=False):
    reason: str | None = None


class _Response(Struct, gc=False):
    status: str | None = None
    output: list[_Item] | None = None
    incomplete_details: _Incomplete | None = None
    usage: Raw = _NULL
    model: str | None = None
    service_tier: str | None = None
    error: Any = None


class _Kept(Struct, gc=False, omit_defaults=True):
    """A response less its echo of the request, which would store the schema again with each row."""

    id: Raw = _NULL
    model: Raw = _NULL
    status: Raw = _NULL
    incomplete_details: Raw = _NULL
    error: Raw = _NULL
    output: Raw = _NULL
    usage: Raw = _NULL
    service_tier: Raw = _NULL


_decode = msgspec.json.Decoder(_Response).decode
_decode_kept = msgspec.json.Decoder(_Kept).decode


class OpenAIResponses(OpenAITextFormat):
    name = "openai_responses"
    path = "/responses"
    stream = ResponsesStream
    cap_names = ("max_output_tokens",)
    reserved_params = ("input",)
    messages_field = "input"
    schema_field = "text"
    logprob_params = MappingProxyType({"include": ["message.output_text.logprobs"]})

    def settings(self, server: Server, spec: RequestSpec) -> dict[str, Any]:
        if spec.max_output_tokens is not None and spec.max_output_tokens < MIN_OUTPUT_CAP:
            raise BatchError(f'With api="responses", max_output_tokens must be at least {MIN_OUTPUT_CAP}.')
        # Unless told not to, the provider keeps every row for 30 days.
        settings = {"store": False, **super().settings(server, spec)}
        if spec.schema is not None:
            output_format = {"type": "json_schema", **named_schema(spec.schema, server, spec)}
            settings["text"] = with_output_format(spec.params, "text", output_format)
        return settings

    def part(
        self, part: TextPart | FilePart | LinkPart, files: Mapping[str, bytes], server: Server
    ) -> dict[str, Any]:
        if isinstance(part, TextPart):
            return {"type": "input_text", "text": part.text}
        if isinstance(part, LinkPart) and part.kind == "pdf":
            return {"type": "input_file", "file_url": part.url}
        if isinstance(part, FilePart) and part.media_type == PDF:
            return {"type": "input_file", "filename": PDF_NAME, "file_data": data_url(part, files)}
        url = part.url if isinstance(part, LinkPart) else data_url(part, files)
        return {"type": "input_image", "image_url": url, "detail": "auto"}

    # An assistant's message cannot hold input parts, and so cannot hold a cache mark either.

    def content(self, role: str, parts: list[dict[str, Any]]) -> Any:
        if role != "assistant":
            return parts
        if any(part["type"] != "input_text" for part in parts):
            raise BatchError("An assistant message can hold only text.")
        return "".join(part["text"] for part in parts)

    def last_markable(self, request: Request) -> int | None:
        shared = enumerate(request.messages[: request.cache_prefix])
        return max(
            (i for i, message in shared if message.content and message.role != "assistant"), default=None
        )

    def replies(self, body: bytes, sizes: Sequence[int]) -> list[Reply]:
        return [self.read(msgspec.json.encode(_decode_kept(body)))]

    def tokens(self, raw: bytes) -> list[Token]:
        parts = (part for item in msgspec.json.decode(raw)["output"] for part in item.get("content") or ())
        return [token for part in parts for token in read_tokens(part.get("logprobs"))]

    def read(self, raw: bytes) -> Reply:
        response = _decode(raw)
        usage = openai_usage(response.usage)
        if response.error:
            raise error_in_reply(response.error, usage, billed=bool(response.output))
        if response.status == "incomplete":
            filtered = response.incomplete_details and response.incomplete_details.reason == "content_filter"
            finish = Finish.REFUSED if filtered else Finish.CUT_OFF
        elif response.status in ("completed", None) and response.output is not None:
            finish = Finish.COMPLETE
        else:
            raise unusable(f"The response holds no answer; its status is {response.status!r}.")

        texts, refusals = [], []
        for item in response.output or ():
            if item.type == "message" and item.phase != "commentary":
                for part in item.content or ():
                    if part.type == "output_text":
                        texts.append(part.text or "")
                    elif part.type == "refusal":
                        refusals.append(part.refusal or "")
        if refusals:
            texts, finish = refusals, Finish.REFUSED
        return Reply(raw, "".join(texts), finish, usage, response.model, response.service_tier)
