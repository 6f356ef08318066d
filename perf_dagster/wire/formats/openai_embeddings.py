"""OpenAI's embeddings: many rows in a request, and a reply for each that stands alone."""

import struct
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import msgspec
from msgspec import Raw, Struct
from pybase64 import b64decode

from perf_dagster.records import BatchError, Finish, Message, Reply, RequestSpec, Usage
from perf_dagster.wire.faults import error_in_reply, unusable
from perf_dagster.wire.format import Request
from perf_dagster.wire.formats.openai_base import OpenAIFormat
from perf_dagster.wire.formats.usage import openai_usage
from perf_dagster.wire.server import Server

# A stored row is this header, the model's name, then the float32s. The layout is kept for good.
_HEADER = struct.Struct("<i?B")  # tokens (-1: unknown), whether all values are finite, the name's length
_PROMPT_FRAMING_BYTES = len(msgspec.json.encode([Message("user", "")]))


class _Item(Struct, gc=False):
    embedding: str | list[float | None]  # a server that ignores encoding_format sends numbers
    index: int | None = None


class _Embeddings(Struct, gc=False):
    data: list[_Item] | None = None
    usage: Raw = Raw(b"null")
    model: str | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Embeddings).decode


class OpenAIEmbeddings(OpenAIFormat):
    name = "openai_embeddings"
    path = "/embeddings"
    max_rows = 96  # OpenAI takes 2,048, but some compatible servers stop near 100
    max_bytes = 250_000  # so under OpenAI's 300,000 tokens a request, whatever the text
    generates = False
    reserved_params = ("input",)

    def settings(self, server: Server, spec: RequestSpec) -> dict[str, Any]:
        if spec.system or spec.schema is not None or spec.max_output_tokens is not None:
            raise BatchError("Embeddings take no system, output or max_output_tokens. Remove them.")
        if spec.params.get("encoding_format", "float") not in ("float", "base64"):
            raise BatchError("params['encoding_format'] must be 'float' or 'base64'.")
        return {"encoding_format": "base64", **super().settings(server, spec)}

    def optional_fields(self, server: Server) -> tuple[str, ...]:
        return ("encoding_format",)

    def body(self, request: Request, server: Server, spec: RequestSpec) -> dict[str, Any]:
        texts = [messages[0].content if len(messages) == 1 else None for messages in request.prompts]
        if not all(text and isinstance(text, str) for text in texts):
            raise BatchError("An embedding is made from one text, which must not be empty.")
        return {"input": texts}

    def replies(self, body: bytes, sizes: Sequence[int]) -> list[Reply]:
        import numpy as np

        reply = _decode(body)
        usage = openai_usage(reply.usage, generates=False)
        if reply.error and not reply.data:
            raise error_in_reply(reply.error, usage)
        with np.errstate(over="ignore"):
            vectors = [
                b64decode(vector, validate=True)
                if isinstance(vector, str)
                else np.array(vector, "<f4").tobytes()
                for vector in _in_order(reply.data or [], len(sizes))
            ]
        if len(set(map(len, vectors))) != 1 or not vectors[0] or len(vectors[0]) % 4:
            raise unusable("The reply's vectors are empty, or not all of one length.")
        finite = np.isfinite(np.frombuffer(b"".join(vectors), "<f4")).reshape(len(vectors), -1).all(axis=1)
        shares = _shares(usage.input_tokens, sizes) if usage else [-1] * len(sizes)
        model = (reply.model or "").encode()[:255]
        return [
            self.read(b"".join((_HEADER.pack(tokens, is_finite, len(model)), model, vector)))
            for tokens, is_finite, vector in zip(shares, finite.tolist(), vectors, strict=True)
        ]

    def read(self, raw: bytes) -> Reply:
        tokens, is_finite, model_length = _HEADER.unpack_from(raw)
        start = _HEADER.size + model_length
        return Reply(
            raw,
            raw[start:],
            Finish.COMPLETE if is_finite else Finish.INVALID,
            Usage(tokens, 0) if tokens >= 0 else None,
            raw[_HEADER.size : start].decode(errors="ignore") or None,
        )


def _in_order(items: list[_Item], rows: int) -> list[str | list[float | None]]:
    # Gemini leaves out an index of 0, and some servers leave out all.
    if any(item.index is not None for item in items):
        items = sorted(items, key=lambda item: item.index or 0)
        if [item.index or 0 for item in items] != list(range(len(items))):
            raise unusable("The reply's vectors cannot be matched to the rows: their indexes are wrong.")
    if len(items) != rows:
        raise unusable(f"The reply has {len(items)} vectors for {rows} rows.")
    return [item.embedding for item in items]


def _shares(tokens: int, sizes: Sequence[int]) -> list[int]:
    """The request's tokens, divided by length of text so that the shares add up exactly."""
    ends = list(accumulate((max(1, size - _PROMPT_FRAMING_BYTES) for size in sizes), initial=0))
    return [tokens * end // ends[-1] - tokens * start // ends[-1] for start, end in pairwise(ends)]
