"""Reads token counts. They are decoded apart from the answer, which odd counts must never cost."""

from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from perf_dagster.records import Usage

Count = Annotated[int, Meta(ge=0, lt=2**29)] | None  # the sum of three still fits 32 bits


class _Details(Struct, gc=False):
    cached_tokens: Count = None
    cache_write_tokens: Count = None
    cache_creation_tokens: Count = None  # LiteLLM's name for a write
    reasoning_tokens: Count = None
    thinking_tokens: Count = None
    ephemeral_1h_input_tokens: Count = None


class _OpenAIUsage(Struct, gc=False):
    """Chat and Responses name the same counts differently."""

    prompt_tokens: Count = None
    input_tokens: Count = None
    completion_tokens: Count = None
    output_tokens: Count = None
    total_tokens: Count = None
    prompt_tokens_details: _Details | None = None
    input_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _AnthropicUsage(Struct, gc=False):
    input_tokens: Count = None
    output_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_creation: _Details | None = None
    output_tokens_details: _Details | None = None
    service_tier: str | None = None
    inference_geo: str | None = None


_NO_DETAILS = _Details()
_decode_openai = msgspec.json.Decoder(_OpenAIUsage, strict=False).decode
_decode_anthropic = msgspec.json.Decoder(_AnthropicUsage, strict=False).decode


def openai_usage(raw: Raw, *, generates: bool = True) -> Usage | None:
    try:
        usage = _decode_openai(raw)
    except msgspec.DecodeError:
        return None
    total = usage.total_tokens or 0
    inputs = usage.prompt_tokens or usage.input_tokens
    if not generates:
        return Usage(inputs or total, 0) if inputs or total else None
    outputs = usage.output_tokens if usage.completion_tokens is None else usage.completion_tokens
    if not inputs or (outputs is None and not total):  # proxies write zeros where they do not know
        return None
    cache = usage.prompt_tokens_details or usage.input_tokens_details or _NO_DETAILS
    reasoning = (
        usage.completion_tokens_details or usage.output_tokens_details or _NO_DETAILS
    ).reasoning_tokens
    outputs = outputs or 0
    if (unlisted := total - inputs - outputs) > 0:  # Gemini counts thinking only in the total
        outputs += unlisted
        reasoning = reasoning or unlisted
    reads = min(cache.cached_tokens, inputs) if cache.cached_tokens else 0
    writes = cache.cache_write_tokens or cache.cache_creation_tokens
    writes = min(writes, inputs - reads) if writes else 0
    return Usage(inputs, outputs, reads, writes, 0, min(reasoning, outputs) if reasoning else 0)


def anthropic_usage(raw: Raw) -> tuple[Usage | None, str | None]:
    """The usage and the service tier."""
    try:
        usage = _decode_anthropic(raw)
    except msgspec.DecodeError:
        return None, None
    reads = usage.cache_read_input_tokens or 0
    writes = usage.cache_creation_input_tokens or 0
    inputs = (usage.input_tokens or 0) + reads + writes
    outputs = usage.output_tokens
    if not inputs or outputs is None:
        return None, usage.service_tier
    hour_writes = min((usage.cache_creation or _NO_DETAILS).ephemeral_1h_input_tokens or 0, writes)
    thinking = min((usage.output_tokens_details or _NO_DETAILS).thinking_tokens or 0, outputs)
    us_only = usage.inference_geo == "us"
    return Usage(inputs, outputs, reads, writes, hour_writes, thinking, us_only), usage.service_tier
