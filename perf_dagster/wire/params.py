"""Checks the user's `params` before anything is sent, and finds the output cap among them."""

from collections.abc import Mapping
from typing import Any

import msgspec

from perf_dagster.records import BatchError, RequestSpec
from perf_dagster.wire.endpoint import Endpoint

CAP_PARAMS = ("max_tokens", "max_completion_tokens", "max_output_tokens")

_WAY_OUT = {
    "model": "Use model= instead.",
    "messages": "Use prompt= and system= instead.",
    "input": "Use prompt= (or text=) instead.",
    "system": "Use system= instead.",
    "extra_headers": "Use the provider's headers= instead.",
    "extra_query": "Put the query string in the provider's base_url instead.",
    "extra_body": "Put its fields directly in params.",
}
_ONLY_VALUES = {
    "stream": (False, "long calls are streamed without it"),
    "background": (False, 'the reply would hold no answer (delivery="batch_api" also costs less)'),
    "n": (1, "a row has one answer, and the others would be billed and thrown away"),
    "best_of": (1, "a row has one answer, and the others would be billed and thrown away"),
}


def check_params(endpoint: Endpoint, spec: RequestSpec) -> None:
    if not spec.model.strip():
        raise BatchError("model is empty. Name one on the batch or on its provider.")
    reserved = {"model", "messages", "extra_headers", "extra_query", *endpoint.format.reserved_params}
    if not endpoint.is_at("googleapis.com"):  # only Gemini has a field of this name on the wire
        reserved.add("extra_body")
    for name, value in spec.params.items():
        if name in reserved:
            raise BatchError(f"params cannot set {name!r}. {_WAY_OUT.get(name, 'Remove it.')}")
        if name in _ONLY_VALUES and value not in (None, _ONLY_VALUES[name][0]):
            raise BatchError(f"params cannot set {name}={value!r}: {_ONLY_VALUES[name][1]}. Remove it.")
        try:
            msgspec.json.encode(value)
        except (TypeError, ValueError) as error:
            raise BatchError(f"params[{name!r}] cannot be sent as JSON: {error}.") from None


def stated_cap(spec: RequestSpec) -> int | None:
    if spec.max_output_tokens is not None:
        caps = {"max_output_tokens": spec.max_output_tokens}
    else:
        caps = {name: spec.params[name] for name in CAP_PARAMS if spec.params.get(name) is not None}
    for name, cap in caps.items():
        if isinstance(cap, bool) or not isinstance(cap, int) or cap < 1:
            raise BatchError(f"{name} must be a whole number above 0, not {cap!r}.")
    if len(set(caps.values())) > 1:
        raise BatchError(f"params sets different output caps, {caps}. Keep one.")
    return next(iter(caps.values()), None)


def with_output_format(params: Mapping[str, Any], name: str, output_format: object) -> dict[str, Any]:
    """The user's object under `name`, with its `format` set."""
    theirs = params.get(name) or {}
    if not isinstance(theirs, Mapping):
        raise BatchError(f"params[{name!r}] must be a mapping, not {theirs!r}.")
    if "format" in theirs:
        raise BatchError(f"output= and params[{name!r}]['format'] both set the answer's form. Keep one.")
    return {**theirs, "format": output_format}
