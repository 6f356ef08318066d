"""Turns stored prompts into request bodies. No I/O."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from perf_dagster.records import BatchError, Message, RequestSpec
from perf_dagster.wire.bounds import InputBound
from perf_dagster.wire.caching import MIN_CACHED_BYTES, SharedPrefixes, has_media
from perf_dagster.wire.endpoint import Endpoint
from perf_dagster.wire.format import Request
from perf_dagster.wire.params import CAP_PARAMS, check_params, stated_cap

_encode = msgspec.json.Encoder().encode
_decode_prompt = msgspec.json.Decoder(list[Message]).decode

_SLOT = "\x00\x01the row\x01\x00"
_ENCODED_SLOT = _encode(_SLOT)[1:-1]
_LONE_START, _LONE_END = _encode([Message("user", _SLOT)]).split(_ENCODED_SLOT)
_REFUSED_BY_NAME = re.compile(
    r"unsupported|not supported|unrecogni[sz]ed|unknown|unexpected|not permitted|not allowed|unavailable",
    re.IGNORECASE,
)
# A cap that is only too high must not be respelt: the server might ignore the other spelling.
_REFUSED_FOR_SIZE = re.compile(r"too (large|high|big)|(greater|less|more) than|at most|exceed|range", re.I)


class RequestBuilder:
    """Raises BatchError, naming the field, for a schema or a setting that could not work."""

    def __init__(self, endpoint: Endpoint, spec: RequestSpec) -> None:
        check_params(endpoint, spec)
        self._endpoint = endpoint
        self._format = format = endpoint.format
        cap = stated_cap(spec)
        self._their_cap_names = [name for name in format.cap_names if name in spec.params]
        params = {name: value for name, value in spec.params.items() if name not in CAP_PARAMS}
        self._spec = replace(spec, params=params, max_output_tokens=cap)
        self.output_cap = (cap or format.default_cap(self._spec)) if format.generates else 0

        # Encoded once, so that a large schema costs each row no more than a copy.
        settings = format.settings(endpoint, self._spec)
        self._settings = {name: msgspec.Raw(_encode(value)) for name, value in settings.items()}
        system = _system_prompt(endpoint, spec)
        self._system = [Message("system", system)] if system else []
        settings_bytes = len(_encode(self._settings))
        self._shared_bytes = settings_bytes + len(system.encode())
        self._prefixes = SharedPrefixes(always_shared=len(self._system), other_bytes=settings_bytes)
        self._bound = InputBound(format, spec, self._shared_bytes)
        self._fit_to_server()

    def body(self, prompts: Sequence[bytes], files: Mapping[str, bytes]) -> bytes:
        """Each prompt is the JSON of a list of messages. Raises BatchError for a row it cannot carry."""
        if self._refusals_seen != len(self._endpoint.refused):
            self._fit_to_server()
        if not 1 <= len(prompts) <= self._format.max_rows:
            raise BatchError(f"A request takes 1 to {self._format.max_rows} rows, not {len(prompts)}.")
        prompt = prompts[0]
        cacheable = self._shared_bytes + len(prompt) >= MIN_CACHED_BYTES
        # Quotes within a text are escaped, so a second '{"role"' can only be a second message.
        if self._templates and prompt.startswith(_LONE_START) and prompt.find(b'{"role"', 2) < 0:
            return prompt[len(_LONE_START) : -len(_LONE_END)].join(self._templates[cacheable])
        return self._render([_decode_prompt(prompt) for prompt in prompts], prompt, files, cacheable)

    def max_input_tokens(self, prompts: Sequence[bytes], files: Mapping[str, bytes]) -> int | None:
        """No request for these prompts is billed more input than this. None if there is no bound."""
        return self._bound.of(prompts, files)

    def works_around(self, body: bytes, message: str) -> bool:
        """True if the server refused by name a field that we chose, and later bodies do without it."""
        if not _REFUSED_BY_NAME.search(message) or _REFUSED_FOR_SIZE.search(message):
            return False
        model, refused, caps = self._spec.model, self._endpoint.refused, self._format.cap_names
        optional = set(self._format.optional_fields(self._endpoint)) - set(self._spec.params)
        sent = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        named = {name for name in [*caps, *optional] if name in sent and name in message}
        refused.update((model, name) for name in named)
        return bool(named & optional) or (bool(named) and any((model, cap) not in refused for cap in caps))

    def _fit_to_server(self) -> None:
        endpoint, format, spec = self._endpoint, self._format, self._spec
        self._refusals_seen = len(endpoint.refused)
        refused = {name for model, name in endpoint.refused.copy() if model == spec.model} - set(spec.params)
        self._fields: dict[str, Any] = {k: v for k, v in self._settings.items() if k not in refused}
        if self.output_cap:
            # The cap itself is never dropped: the cost cap counts on it.
            names = [*self._their_cap_names, format.cap_name(endpoint, spec), *format.cap_names]
            self._fields[next((name for name in names if name not in refused), names[0])] = self.output_cap
        self._templates = []
        if format.copies_text:
            lone = [[Message("user", _SLOT)]]
            bodies = [self._render(lone, b"", {}, cacheable) for cacheable in (False, True)]
            self._templates = [body.split(_ENCODED_SLOT) for body in bodies]

    def _render(
        self, prompts: list[list[Message]], row: bytes, files: Mapping[str, bytes], cacheable: bool
    ) -> bytes:
        if not all(prompts):
            raise BatchError("The prompt has no messages.")
        prompts = [self._system + messages for messages in prompts]
        request = Request(
            prompts=prompts,
            files=files,
            cache_prefix=self._prefixes.worth_caching(prompts[0], row),
            cacheable=cacheable or any(map(has_media, prompts[0])),
        )
        return _encode(self._fields | self._format.body(request, self._endpoint, self._spec))


def _system_prompt(endpoint: Endpoint, spec: RequestSpec) -> str:
    if spec.schema is None or not endpoint.schema_in_prompt:
        return spec.system or ""
    instruction = "Reply with one JSON object that matches this JSON Schema, and nothing else:\n"
    return "\n\n".join(filter(None, [spec.system, instruction + _encode(spec.schema).decode()]))
