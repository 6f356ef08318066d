"""The most input that a request can be billed for, which the cost cap reserves before sending."""

import io
from collections.abc import Mapping, Sequence

import msgspec

from perf_dagster.records import FilePart, LinkPart, Message, RequestSpec
from perf_dagster.wire.format import WireFormat
from perf_dagster.wire.media import PDF

# A token covers at least a byte, and the JSON around each message is longer than its framing.
CHAT_TEMPLATE_TOKENS = 128  # what a server adds unasked, such as a default system prompt
SCHEMA_PREAMBLE_TOKENS = 1024  # what a provider adds to explain a schema or tools
PDF_PAGE_TEXT_TOKENS = 10_000  # a page is billed as an image and as its text

# With these, the provider adds text that we never see, or bills output beyond the cap.
_UNBOUNDED_PARAMS = (
    "conversation",
    "container",
    "mcp_servers",
    "plugins",
    "prediction",
    "previous_response_id",
    "prompt",
    "web_search_options",
)


class InputBound:
    def __init__(self, format: WireFormat, spec: RequestSpec, shared_bytes: int) -> None:
        self._image_tokens = format.image_tokens
        tools = spec.params.get("tools") or []
        self._unbounded = any(spec.params.get(name) for name in _UNBOUNDED_PARAMS) or any(
            not isinstance(tool, Mapping) or tool.get("type", "custom") not in ("function", "custom")
            for tool in tools
        )
        self._shared = 0
        if format.generates:
            self._shared = shared_bytes + CHAT_TEMPLATE_TOKENS
        if spec.schema is not None or tools:
            self._shared += SCHEMA_PREAMBLE_TOKENS

    def of(self, prompts: Sequence[bytes], files: Mapping[str, bytes]) -> int | None:
        if self._unbounded:
            return None
        total = self._shared
        for prompt in prompts:
            total += len(prompt)
            if b'"content":[' not in prompt:
                continue
            for message in msgspec.json.decode(prompt, type=list[Message]):
                for part in [] if isinstance(message.content, str) else message.content:
                    if (tokens := self._media_tokens(part, files)) is None:
                        return None
                    total += tokens
        return total

    def _media_tokens(self, part: object, files: Mapping[str, bytes]) -> int | None:
        if isinstance(part, LinkPart):
            return self._image_tokens if part.kind == "image" else None
        if not isinstance(part, FilePart):
            return 0
        if part.media_type != PDF:
            return self._image_tokens
        pages = _count_pages(files.get(part.sha256, b""))
        return pages * (self._image_tokens + PDF_PAGE_TEXT_TOKENS) if pages else None


def _count_pages(pdf: bytes) -> int | None:
    from pypdf import PdfReader

    try:
        return len(PdfReader(io.BytesIO(pdf)).pages)
    except Exception:  # pypdf raises many kinds for a broken file
        return None
