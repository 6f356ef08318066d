"""What OpenAI's formats share: keys, the schema's wrapper, and messages with a cache mark."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from perf_dagster.records import FilePart, LinkPart, RequestSpec, TextPart
from perf_dagster.wire.batches.openai import OpenAIBatches
from perf_dagster.wire.claude import is_claude
from perf_dagster.wire.format import Request, WireFormat
from perf_dagster.wire.schemas import anthropic_schema, check_openai_limits, openai_schema
from perf_dagster.wire.server import Server

AZURE_DOMAINS = ("azure.com", "azure.us", "azure.cn", "azure-api.net")
_OPENAI_MODEL = re.compile(r"(openai/|azure/|ft:)?(gpt-\d|chatgpt-|o\d)")
_GPT_VERSION = re.compile(r"(?:openai/|azure/)?gpt-(\d)(?:\.(\d+))?(?!\d)")
_CACHE_OPTIONS = "prompt_cache_options"
_EXPLICIT = {"mode": "explicit"}


class OpenAIFormat(WireFormat):
    batch_api: type[Any] | None = OpenAIBatches

    def headers(self, server: Server, spec: RequestSpec, key: str | None) -> dict[str, str]:
        # Azure takes a key in its own header, and an Entra token (a JWT) as a bearer.
        if key and server.is_at(*AZURE_DOMAINS) and not (callable(server.api_key) or key[:3] == "eyJ"):
            return {"api-key": key}
        return super().headers(server, spec, key)


class OpenAITextFormat(OpenAIFormat):
    copies_text = True
    messages_field: str
    schema_field: str

    @abstractmethod
    def part(
        self, part: TextPart | FilePart | LinkPart, files: Mapping[str, bytes], server: Server
    ) -> dict[str, Any]: ...

    def optional_fields(self, server: Server) -> tuple[str, ...]:
        return (_CACHE_OPTIONS, self.schema_field) if server.schema_in_prompt else (_CACHE_OPTIONS,)

    def body(self, request: Request, server: Server, spec: RequestSpec) -> dict[str, Any]:
        controls_cache = request.cacheable and _charges_for_cache_writes(server, spec)
        marked = self.last_markable(request) if controls_cache else None
        messages = []
        for index, message in enumerate(request.messages):
            content: Any = message.content
            if index == marked and isinstance(content, str):
                content = [TextPart(content)]
            if not isinstance(content, str):
                content = self.content(message.role, [self.part(p, request.files, server) for p in content])
            if index == marked:
                content[-1]["prompt_cache_breakpoint"] = _EXPLICIT
            messages.append({"role": message.role, "content": content})
        # Left to itself the provider would write each whole row to the cache, for no other to read.
        if controls_cache and _CACHE_OPTIONS not in spec.params:
            return {self.messages_field: messages, _CACHE_OPTIONS: _EXPLICIT}
        return {self.messages_field: messages}

    def content(self, role: str, parts: list[dict[str, Any]]) -> Any:
        return parts

    def last_markable(self, request: Request) -> int | None:
        shared = request.messages[: request.cache_prefix]
        return max((index for index, message in enumerate(shared) if message.content), default=None)


def is_openai(server: Server, spec: RequestSpec) -> bool:
    """Whether OpenAI's own rules hold, directly or behind a proxy."""
    return server.is_at("openai.com", *AZURE_DOMAINS) or bool(_OPENAI_MODEL.match(spec.model))


def named_schema(schema: Mapping[str, Any], server: Server, spec: RequestSpec) -> dict[str, Any]:
    if is_claude(spec.model):  # a gateway passes the schema on as it is, so both providers' rules hold
        schema = anthropic_schema(schema)
    strict = openai_schema(schema, fine_tuned=spec.model.startswith("ft:"))
    if is_openai(server, spec):
        check_openai_limits(strict)
    name = re.sub(r"[^A-Za-z0-9_-]", "_", schema.get("title") or strict.get("title") or "answer")[:64]
    return {"name": name, "schema": strict, "strict": True}


def _charges_for_cache_writes(server: Server, spec: RequestSpec) -> bool:
    version = _GPT_VERSION.match(spec.model)
    if not version or (spec.model, _CACHE_OPTIONS) in server.refused:
        return False
    return (int(version[1]), int(version[2] or 0)) >= (5, 6)
