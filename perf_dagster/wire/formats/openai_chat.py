"""OpenAI Chat Completions, and the many servers that imitate it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import msgspec
from msgspec import Raw, Struct

from perf_dagster.records import BatchError, FilePart, Finish, LinkPart, Reply, RequestSpec, TextPart, Token
from perf_dagster.wire.faults import error_in_reply, unusable
from perf_dagster.wire.formats.logprobs import read_tokens
from perf_dagster.wire.formats.openai_base import OpenAITextFormat, is_openai, named_schema
from perf_dagster.wire.formats.usage import openai_usage
from perf_dagster.wire.media import PDF, PDF_NAME, data_url
from perf_dagster.wire.server import Server
from perf_dagster.wire.streams import ChatStream


class _Part(Struct, gc=False):
    type: str = "text"
    text: str | None = None


class _Message(Struct, gc=False):
    content: str | list[_Part | str] | None = None
    refusal: str | None = None


class _Choice(Struct, gc=False):
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class _Completion(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Raw = Raw(b"null")
    model: str | None = None
    service_tier: str | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Completion).decode

# Servers have many words for a normal end, so a reason that is not here counts as one.
_FINISH = {
    "length": Finish.CUT_OFF,
    "max_tokens": Finish.CUT_OFF,
    "model_length": Finish.CUT_OFF,
    "repetition": Finish.INVALID,
    "content_filter": Finish.REFUSED,
    "refusal": Finish.REFUSED,
    "safety": Finish.REFUSED,
    "recitation": Finish.REFUSED,
    "tool_calls": Finish.INVALID,
    "function_call": Finish.INVALID,
}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")


class OpenAIChat(OpenAITextFormat):
    name = "openai_chat"
    path = "/chat/completions"
    stream = ChatStream
    cap_names = ("max_completion_tokens", "max_tokens")
    messages_field = "messages"
    schema_field = "response_format"
    logprob_params = MappingProxyType({"logprobs": True})

    def cap_name(self, server: Server, spec: RequestSpec) -> str:
        # Ollama ignores the new spelling in silence, while those who refuse the old one say so.
        return "max_completion_tokens" if is_openai(server, spec) else "max_tokens"

    def settings(self, server: Server, spec: RequestSpec) -> dict[str, Any]:
        settings = super().settings(server, spec)
        # Otherwise the project's logging setting decides. Some imitators refuse the field.
        if server.is_at("openai.com"):
            settings.setdefault("store", False)
        if spec.schema is None:
            return settings
        if "response_format" in settings:
            raise BatchError("output= and params['response_format'] both set the answer's form. Keep one.")
        json_schema = named_schema(spec.schema, server, spec)
        settings["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        if server.is_at("openrouter.ai") and not server.schema_in_prompt:
            # Otherwise it may route to a host that drops the schema without a word.
            settings["provider"] = {"require_parameters": True, **(settings.get("provider") or {})}
        return settings

    def part(
        self, part: TextPart | FilePart | LinkPart, files: Mapping[str, bytes], server: Server
    ) -> dict[str, Any]:
        if isinstance(part, TextPart):
            return {"type": "text", "text": part.text}
        is_pdf = part.kind == "pdf" if isinstance(part, LinkPart) else part.media_type == PDF
        if is_pdf and isinstance(part, LinkPart) and not server.is_at("openrouter.ai"):
            raise BatchError('Chat Completions cannot fetch a PDF. Give its content, or use api="responses".')
        url = part.url if isinstance(part, LinkPart) else data_url(part, files)
        if is_pdf:
            return {"type": "file", "file": {"filename": PDF_NAME, "file_data": url}}
        return {"type": "image_url", "image_url": {"url": url}}

    def tokens(self, raw: bytes) -> list[Token]:
        choice = msgspec.json.decode(raw)["choices"][0]
        return read_tokens((choice.get("logprobs") or {}).get("content"))

    def read(self, raw: bytes) -> Reply:
        completion = _decode(raw)
        usage = openai_usage(completion.usage)
        if not completion.choices:
            if completion.error:
                raise error_in_reply(completion.error, usage)
            raise unusable(f"The reply has no choices: {raw.decode(errors='replace')}")
        choice = completion.choices[0]
        message = choice.message or _Message()
        text = message.content or ""
        if not isinstance(text, str):
            parts = (_Part(text=part) if isinstance(part, str) else part for part in text)
            text = "".join(part.text or "" for part in parts if part.type == "text")

        finish = Finish.COMPLETE
        if choice.finish_reason != "stop" or choice.error or completion.error or choice.message is None:
            reason = (choice.finish_reason or "").partition(":")[0].lower()  # "content_filter: OTHER"
            if (error := choice.error or completion.error) or reason in _BROKEN_OFF:
                raise error_in_reply(error or f"The reply ended in {reason!r}.", usage, billed=bool(text))
            if choice.message is None and not reason:
                raise unusable(f"The reply has no message: {raw.decode(errors='replace')}")
            finish = _FINISH.get(reason, Finish.COMPLETE)
        if message.refusal:
            text, finish = message.refusal, Finish.REFUSED
        return Reply(raw, text, finish, usage, completion.model, completion.service_tier)
