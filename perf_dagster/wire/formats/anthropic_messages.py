"""Anthropic's Messages API."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from perf_dagster.records import BatchError, FilePart, Finish, LinkPart, Message, Reply, RequestSpec, TextPart
from perf_dagster.wire import claude
from perf_dagster.wire.batches.anthropic import AnthropicBatches
from perf_dagster.wire.faults import error_in_reply, unusable
from perf_dagster.wire.format import Request, WireFormat
from perf_dagster.wire.formats.usage import anthropic_usage
from perf_dagster.wire.media import PDF, base64_of
from perf_dagster.wire.params import with_output_format
from perf_dagster.wire.schemas import anthropic_schema
from perf_dagster.wire.server import Server
from perf_dagster.wire.streams import MessagesStream

API_VERSION = "2026-10-21"
API_VERSION_WITH_SAMPLING = "2023-06-01"  # the newer one refuses temperature, top_p and top_k
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_SYSTEM_ROLES = ("system", "developer")


class _Block(Struct, gc=False):
    type: str = ""
    text: str | None = None


class _StopDetails(Struct, gc=False):
    category: str | None = None
    explanation: str | None = None


class _Message(Struct, gc=False):
    content: list[_Block] | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None
    usage: Raw = Raw(b"null")
    model: str | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Message).decode

# Any other reason (tool_use, pause_turn, schema_enforcement_failed, a new one) leaves no answer.
_FINISH = {
    None: Finish.COMPLETE,
    "end_turn": Finish.COMPLETE,
    "stop_sequence": Finish.COMPLETE,
    "max_tokens": Finish.CUT_OFF,
    "model_context_window_exceeded": Finish.CUT_OFF,
    "refusal": Finish.REFUSED,
}


class AnthropicMessages(WireFormat):
    name = "anthropic_messages"
    path = "/v1/messages"
    stream = MessagesStream
    reserved_params = ("system",)
    image_tokens = 10_000
    copies_text = True
    batch_api: type[Any] | None = AnthropicBatches

    def headers(self, server: Server, spec: RequestSpec, key: str | None) -> dict[str, str]:
        headers = super().headers(server, spec, key)
        headers["anthropic-version"] = API_VERSION_WITH_SAMPLING if sets_sampling(spec) else API_VERSION
        if key and not callable(server.api_key) and not server.is_at("anthropic.com"):
            headers["x-api-key"] = key  # some gateways read only this
        return headers

    def default_cap(self, spec: RequestSpec) -> int:
        return claude.default_cap(spec)

    def settings(self, server: Server, spec: RequestSpec) -> dict[str, Any]:
        claude.check_thinking(spec)
        settings = super().settings(server, spec)
        if spec.schema is not None:
            output_format = {"type": "json_schema", "schema": anthropic_schema(spec.schema)}
            settings["output_config"] = with_output_format(spec.params, "output_config", output_format)
        return settings

    def body(self, request: Request, server: Server, spec: RequestSpec) -> dict[str, Any]:
        marked = None if "cache_control" in spec.params else request.cache_prefix - 1
        system: list[Any] = []
        turns: list[dict[str, Any]] = []
        for index, message in enumerate(request.messages):
            content = _content(message, request.files, marked=index == marked)
            if message.role in _SYSTEM_ROLES and not turns:
                system += [content] if content else []
            elif message.role in ("user", "assistant"):
                turns.append({"role": message.role, "content": content})
            else:
                raise BatchError(
                    f"Anthropic takes system messages first, then only user and assistant messages; "
                    f"found {message.role!r} among them."
                )
        if not turns:
            raise BatchError("Anthropic needs a user message, and the prompt has none.")
        return {"system": _joined(system), "messages": turns} if system else {"messages": turns}

    def read(self, raw: bytes) -> Reply:
        message = _decode(raw)
        usage, service_tier = anthropic_usage(message.usage)
        if message.error:
            raise error_in_reply(message.error, usage, billed=bool(message.content))
        if message.content is None and message.stop_reason is None:
            raise unusable(f"The reply has no content: {raw.decode(errors='replace')}")
        text = "".join([block.text or "" for block in message.content or () if block.type == "text"])
        finish = _FINISH.get(message.stop_reason, Finish.INVALID)
        if finish is Finish.REFUSED and message.stop_details:
            text = message.stop_details.explanation or text or message.stop_details.category or ""
        return Reply(raw, text, finish, usage, message.model, service_tier)


def sets_sampling(spec: RequestSpec) -> bool:
    return any(name in spec.params for name in ("temperature", "top_p", "top_k"))


def _content(message: Message, files: Mapping[str, bytes], *, marked: bool) -> str | list[dict[str, Any]]:
    content = message.content
    if isinstance(content, str) and not (marked and content):
        return content
    parts = [TextPart(content)] if isinstance(content, str) else content
    blocks = [_block(part, files) for part in parts if part != TextPart("")]  # an empty block is a 400
    if marked and blocks:
        blocks[-1]["cache_control"] = {"type": "ephemeral"}
    return blocks


def _block(part: TextPart | FilePart | LinkPart, files: Mapping[str, bytes]) -> dict[str, Any]:
    if isinstance(part, TextPart):
        return {"type": "text", "text": part.text}
    if isinstance(part, LinkPart):
        return {
            "type": "document" if part.kind == "pdf" else "image",
            "source": {"type": "url", "url": part.url},
        }
    if part.media_type not in (PDF, *_IMAGE_TYPES):
        raise BatchError(f"Anthropic takes JPEG, PNG, GIF, WebP and PDF files, not {part.media_type}.")
    source = {"type": "base64", "media_type": part.media_type, "data": base64_of(part, files)}
    return {"type": "document" if part.media_type == PDF else "image", "source": source}


def _joined(contents: list[Any]) -> Any:
    if len(contents) == 1 and isinstance(contents[0], str):
        return contents[0]
    lists = [[{"type": "text", "text": each}] if isinstance(each, str) else each for each in contents]
    blocks = [block for each in lists for block in each]
    if any(block["type"] != "text" for block in blocks):
        raise BatchError("Anthropic takes only text in a system message. Put files in a user message.")
    return blocks
