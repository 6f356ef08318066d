"""The resources that say where requests go."""

import os
import pkgutil
from collections.abc import Callable
from typing import ClassVar, Literal

import dagster as dg
from pydantic import Field

from perf_dagster.assets.resource import SECRET
from perf_dagster.engine.definition import ProviderSettings
from perf_dagster.records import BatchError, StatedLimits
from perf_dagster.wire import (
    ANTHROPIC_MESSAGES,
    OPENAI_CHAT,
    OPENAI_EMBEDDINGS,
    OPENAI_RESPONSES,
    Endpoint,
    WireFormat,
)


class Provider(dg.ConfigurableResource["Provider"]):
    """What all providers have in common. To add one, subclass this and override `wire_format`."""

    key_variable: ClassVar[str | None] = None

    base_url: str = Field(description="As the provider's SDK takes it.", repr=False)
    api_key: str | None = Field(
        default=None, description="Best given as dg.EnvVar(...).", repr=False, json_schema_extra=SECRET
    )
    token_provider: str | None = Field(
        default=None, description='"module:function" that returns a fresh token, in place of api_key.'
    )
    model: str | None = Field(default=None, description="For batches that name none.")
    max_concurrency: int = Field(default=256, ge=1, description="Calls in flight, over all runs and workers.")
    requests_per_minute: float | None = Field(default=None, gt=0, description="Learnt when unset.")
    tokens_per_minute: float | None = Field(default=None, gt=0, description="Learnt when unset.")
    timeout_s: float = Field(default=600, gt=0, description="For one whole call.")
    headers: dict[str, str] | None = Field(
        default=None, description="Sent with every request.", repr=False, json_schema_extra=SECRET
    )
    endpoint_id: str | None = Field(
        default=None, description="Stands for base_url in fingerprints, so that the URL can change."
    )
    poll_interval_s: float = Field(default=30, gt=0, description="Between looks at a provider's batch.")
    prices: dict[str, dict[str, float]] | None = Field(
        default=None, description='Dollars a million tokens: {"model": {"input_mtok": 1, "output_mtok": 5}}.'
    )
    schema_in_prompt: bool = Field(
        default=False, description="Also show the output's schema to the model, for servers that ignore it."
    )

    def wire_format(self) -> WireFormat:
        raise BatchError(f"{type(self).__name__} must override wire_format().")

    def embedding_format(self) -> WireFormat:
        raise BatchError(f"{type(self).__name__} has no embeddings. Use OpenAIProvider for embedding_batch.")

    def settings(self, *, embeds: bool) -> ProviderSettings:
        endpoint = Endpoint(
            format=self.embedding_format() if embeds else self.wire_format(),
            base_url=self.base_url,
            api_key=self._credential(),
            headers=self.headers or {},
            timeout_s=self.timeout_s,
            endpoint_id=self.endpoint_id,
            schema_in_prompt=self.schema_in_prompt,
        )
        return ProviderSettings(
            endpoint=endpoint,
            model=self.model,
            max_concurrency=self.max_concurrency,
            limits=StatedLimits(requests=self.requests_per_minute, tokens=self.tokens_per_minute),
            poll_interval_s=self.poll_interval_s,
            prices=self.prices,
        )

    def _credential(self) -> str | Callable[[], str] | None:
        if self.token_provider is not None:
            try:
                function: Callable[[], str] = pkgutil.resolve_name(self.token_provider)
            except (ImportError, AttributeError, ValueError) as error:
                raise BatchError(
                    f'token_provider must name a function as "module:function": {error}'
                ) from None
            if not callable(function):
                raise BatchError('token_provider must name a function as "module:function", not a value.')
            return function
        # The provider's own key is never sent to another server unasked.
        is_default_url = self.base_url == type(self).model_fields["base_url"].default
        if self.api_key is None and self.key_variable and is_default_url:
            return os.environ.get(self.key_variable)
        return self.api_key


class OpenAIProvider(Provider):
    """OpenAI, or any server that speaks its API: Azure, Gemini, OpenRouter, vLLM, Ollama, LiteLLM."""

    key_variable: ClassVar[str | None] = "OPENAI_API_KEY"

    base_url: str = Field(
        default="https://api.openai.com/v1", description="As the OpenAI SDK takes it.", repr=False
    )
    api: Literal["chat", "responses"] = Field(default="chat", description="Which of OpenAI's APIs to call.")

    def wire_format(self) -> WireFormat:
        return OPENAI_RESPONSES if self.api == "responses" else OPENAI_CHAT

    def embedding_format(self) -> WireFormat:
        return OPENAI_EMBEDDINGS


class AnthropicProvider(Provider):
    """Anthropic's Messages API."""

    key_variable: ClassVar[str | None] = "ANTHROPIC_API_KEY"

    base_url: str = Field(
        default="https://api.anthropic.com", description="As the Anthropic SDK takes it.", repr=False
    )

    def wire_format(self) -> WireFormat:
        return ANTHROPIC_MESSAGES
