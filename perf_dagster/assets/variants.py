"""Turns the options that a variant of `LLMBatch.compare` changes into a definition and a provider."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from perf_dagster.assets.providers import Provider
from perf_dagster.engine.comparing.asking import Variant, naming
from perf_dagster.engine.definition import BatchDefinition
from perf_dagster.inputs.names import listed
from perf_dagster.records import BatchError
from perf_dagster.results.outputs import ModelOutput, TextOutput

# The options that bear on a row's answer or its price.
_VARIABLE = (
    *("prompt", "system", "model", "params", "output", "max_output_tokens", "fallback_model"),
    *("delivery", "pack", "escalate"),
)


def build_variants(current: BatchDefinition, llm: Provider, given: Mapping[str, Any]) -> dict[str, Variant]:
    if not isinstance(given, Mapping) or not all(isinstance(each, Mapping) for each in given.values()):
        raise BatchError(
            'variants must give each a name and what it changes, as in {"mini": {"model": "..."}}.'
        )
    variants = {}
    for name, changes in given.items():
        with naming(name):
            variants[str(name)] = _variant(current, llm, dict(changes))
    return variants


def _variant(current: BatchDefinition, llm: Provider, changes: dict[str, Any]) -> Variant:
    own_llm = changes.pop("llm", llm)
    if not isinstance(own_llm, Provider):
        raise BatchError("llm must be a provider, such as OpenAIProvider().")
    if unknown := [str(name) for name in changes if name not in _VARIABLE]:
        raise BatchError(f"it cannot change {listed(unknown)}. It can change {listed(['llm', *_VARIABLE])}.")
    if "output" in changes:
        model = changes["output"]
        changes["output"] = TextOutput() if model is None else ModelOutput(model)
    provider = own_llm.settings(embeds=False)
    if own_llm is not llm and provider.model:
        changes.setdefault("model", provider.model)  # the batch's model is the other provider's
    if current.escalate and changes.get("model") == current.escalate.model:
        changes.setdefault("escalate", None)  # the second model alone
    return Variant(replace(current, **changes), provider)
