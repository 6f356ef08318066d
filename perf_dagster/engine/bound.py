"""A batch's definition, bound to the provider and model that answer it."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from perf_dagster.engine.definition import (
    BatchDefinition,
    ProviderSettings,
    canonical_json,
    short_hash,
)
from perf_dagster.engine.packing.packer import Packer
from perf_dagster.records import BatchError, Message, RequestSpec
from perf_dagster.store.answers import FINGERPRINT_BYTES, Origin
from perf_dagster.wire import CAP_PARAMS, Pricer, RequestBuilder, batch_client


class BoundDefinition:
    """Builds, fingerprints and prices a batch's requests. It does no I/O."""

    def __init__(self, definition: BatchDefinition, provider: ProviderSettings) -> None:
        model = definition.model or provider.model
        if not model:
            raise BatchError("No model is named. Set `model` on the batch or on its provider resource.")
        self.definition = definition
        self.provider = provider
        self.model = model
        self.params = definition.params or {}
        self.by_batch_api = definition.delivery == "batch_api"
        self._logprob_params = _logprob_params(definition, provider)
        self.builder = RequestBuilder(provider.endpoint, self.spec(model))
        self.definition_hash = short_hash([definition.code_version, provider.endpoint.identity, model])
        self._pricers: dict[tuple[str, bool], Pricer] = {}
        self._common_hash = hashlib.sha256(self._common_json())
        self.packer = (
            Packer(definition.pack, definition.prompt, self.fingerprint) if definition.pack else None
        )
        self.max_rows = definition.pack or provider.endpoint.format.max_rows  # in one request
        self.second = _second(definition, provider)
        if self.second is not None:
            if (second_request := self.second.fingerprint(b"[]")) == self.fingerprint(b"[]"):
                raise BatchError(
                    f"Escalate would ask {model!r} the same again. Name another model, or params."
                )
            self.definition_hash = short_hash([self.definition_hash, second_request.hex()])

    def spec(self, model: str) -> RequestSpec:
        return RequestSpec(
            model=model,
            system=self.definition.system,
            params={**self._logprob_params, **self.params},
            schema=self.definition.output.request_schema,
            max_output_tokens=self.definition.max_output_tokens,
        )

    def pack_spec(self, model: str) -> RequestSpec | None:
        return self.packer.spec(self.spec(model)) if self.packer else None

    def fingerprint(self, prompt: bytes) -> bytes:
        """The hash of `[{endpoint, model, params, schema}, message, ...]`: part of the store's format."""
        digest = self._common_hash.copy()
        digest.update(prompt[1:])  # its messages and its closing bracket end the list
        return digest.digest()[:FINGERPRINT_BYTES]

    def _common_json(self) -> bytes:
        definition = self.definition
        settings = {
            "endpoint": self.provider.endpoint.identity,
            "model": self.model,
            "params": {name: value for name, value in self.params.items() if name not in CAP_PARAMS},
            "schema": "embedding" if definition.output.embeds else definition.schema,
        }
        system = (
            msgspec.json.encode(Message("system", definition.system)) + b"," if definition.system else b""
        )
        return b"[" + canonical_json(settings) + b"," + system

    def pricer(self, model: str, by_batch_api: bool) -> Pricer:
        if (model, by_batch_api) not in self._pricers:
            self._pricers[model, by_batch_api] = Pricer(
                self.provider.endpoint,
                model,
                prices=self.provider.prices,
                params=self.params,
                batch=by_batch_api,
            )
        return self._pricers[model, by_batch_api]

    def origin(self, job: str, model: str, *, by_batch_api: bool) -> Origin:
        format = self.provider.endpoint.format.name
        return Origin(job, self.definition_hash, format, model, self.builder.output_cap, by_batch_api)

    def check_can_send(self) -> None:
        """Raise now what would otherwise come up only when sending."""
        if self.second is not None:
            self.second.check_can_send()
        definition = self.definition
        if pack_spec := self.pack_spec(self.model):
            RequestBuilder(self.provider.endpoint, pack_spec)
        if self.by_batch_api:
            batch_client(self.provider.endpoint, self.spec(self.model))
        if definition.max_cost_usd is None:
            return
        for model in filter(None, (self.model, definition.fallback_model)):
            if not self.pricer(model, False).known:
                raise BatchError(
                    f"max_cost_usd needs a price for {model!r}, and none is known. Give the provider "
                    f'prices={{"{model}": {{"input_mtok": ..., "output_mtok": ...}}}}, '
                    "in dollars a million tokens."
                )
        if self.builder.output_cap is None:
            raise BatchError("max_cost_usd needs a bound on each reply's cost. Set max_output_tokens.")


def _logprob_params(definition: BatchDefinition, provider: ProviderSettings) -> Mapping[str, Any]:
    """They change no answer, so they are not in the fingerprint."""
    if definition.escalate is None or definition.escalate.below_confidence is None:
        return {}
    format = provider.endpoint.format
    if format.logprob_params is None:
        raise BatchError(
            f"below_confidence needs token probabilities, and the {format.name} API gives none. "
            "Pick rows with `when`."
        )
    return format.logprob_params


def _second(definition: BatchDefinition, provider: ProviderSettings) -> BoundDefinition | None:
    """What the batch would be with `Escalate`'s model as its own. So the two would share their answers."""
    if (rule := definition.escalate) is None:
        return None
    if rule.provider_key is not None and provider.second is None:
        raise BatchError(
            "Outside a Dagster run there are no resources. Give Escalate llm=, not provider_key=."
        )
    alone = replace(
        definition,
        model=rule.model,
        params=definition.params if rule.params is None else rule.params,
        max_output_tokens=rule.max_output_tokens or definition.max_output_tokens,
        fallback_model=None,
        pack=None,
        escalate=None,
        distill=None,
        checks=(),
    )
    return BoundDefinition(
        alone, rule.llm.settings(embeds=False) if rule.llm else provider.second or provider
    )
