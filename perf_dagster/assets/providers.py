"""The resources that say where requests go."""

import os
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator

from perf_dagster.assets.secrets import Masker, ResourceWithSecrets, mask_all
from perf_dagster.engine.definition import ProviderSettings
from perf_dagster.records import BatchError, StatedLimits
from perf_dagster.wire import (
    ANTHROPIC_MESSAGES,
    OPENAI_CHAT,
    OPENAI_EMBEDDINGS,
    OPENAI_RESPONSES,
    Endpoint,
    WireFormat,
    urls,
)


def _masked_endpoint_id(name: str) -> str:
    return urls.masked(name) if "://" in name else name


class Provider(ResourceWithSecrets):
    """What all providers have in common. To add one, subclass this and override `wire_format`."""

    secret_fields: ClassVar[Mapping[str, Masker]] = {
        "base_url": urls.masked,
        "api_key": mask_all,
        "headers": mask_all,
        "endpoint_id": _masked_endpoint_id,
    }
    # The environment variables that the provider's own SDK reads.
    key_variables: ClassVar[tuple[str, ...]] = ()
    header_variables: ClassVar[Mapping[str, str]] = {}  # by the header's name
    header_lines_variable: ClassVar[str | None] = None  # holds lines of "name: value"

    base_url: str | None = Field(default=None, description="As the provider's SDK takes it.", repr=False)
    api_key: str | None = Field(default=None, description="Best given as dg.EnvVar(...).", repr=False)
    token_provider: str | None = Field(
        default=None, description='"module:function" that returns a fresh token, in place of api_key.'
    )
    model: str | None = Field(default=None, description="For batches that name none.")
    max_concurrency: int = Field(default=256, ge=1, description="Calls in flight, over all runs and workers.")
    requests_per_minute: float | None = Field(default=None, gt=0, description="Learnt when unset.")
    tokens_per_minute: float | None = Field(default=None, gt=0, description="Learnt when unset.")
    timeout_s: float = Field(default=600, gt=0, description="For one whole call.")
    headers: dict[str, str] | None = Field(default=None, description="Sent with every request.", repr=False)
    endpoint_id: str | None = Field(
        default=None,
        description="Stands for base_url in fingerprints, so that the URL can change.",
        repr=False,
    )
    poll_interval_s: float = Field(default=30, gt=0, description="Between looks at a provider's batch.")
    prices: dict[str, dict[str, float]] | None = Field(
        default=None, description='Dollars a million tokens: {"model": {"input_mtok": 1, "output_mtok": 5}}.'
    )
    schema_in_prompt: bool = Field(
        default=False, description="Also show the output's schema to the model, for servers that ignore it."
    )

    @field_validator("max_concurrency", mode="wrap")
    @classmethod
    def _check_once_read(cls, value: Any, check: Callable[[Any], int]) -> Any:
        """dg.EnvVar.int stands as 0 until its variable is read."""
        return value if hasattr(value, "env_var_name") else check(value)

    def wire_format(self) -> WireFormat:
        raise BatchError(f"{type(self).__name__} must override wire_format().")

    def embedding_format(self) -> WireFormat:
        raise BatchError(f"{type(self).__name__} has no embeddings. Use OpenAIProvider for embedding_batch.")

    def url_variable(self) -> str | None:
        """The environment variable that stands in for an unset `base_url`."""
        return None

    def default_url(self) -> str | None:
        """Where requests go when neither `base_url` nor the SDK's variable says."""
        return None

    def settings(self, *, embeds: bool) -> ProviderSettings:
        """Works outside a Dagster run too: each `dg.EnvVar` is read now."""
        provider = self.resolved()
        return ProviderSettings(
            endpoint=provider._endpoint(embeds),
            model=provider.model,
            max_concurrency=provider.max_concurrency,
            limits=StatedLimits(requests=provider.requests_per_minute, tokens=provider.tokens_per_minute),
            poll_interval_s=provider.poll_interval_s,
            prices=provider.prices,
        )

    def _endpoint(self, embeds: bool) -> Endpoint:
        format = self.embedding_format() if embeds else self.wire_format()
        url = self._url()
        key, headers = self._credentials_from_environment(url)
        return Endpoint(
            format=format,
            base_url=url,
            api_key=self._token_function() or (key if self.api_key is None else self.api_key),
            headers={**headers, **(self.headers or {})},
            timeout_s=self.timeout_s,
            endpoint_id=self.endpoint_id,
            schema_in_prompt=self.schema_in_prompt,
        )

    def _url(self) -> str:
        if self.base_url is not None:
            return self.base_url
        if (from_environment := os.environ.get(self.url_variable() or "")) is not None:
            # Even a blank one: the rows were meant for another server than the default.
            if urls.split(from_environment) is None:
                raise BatchError(
                    f"{self.url_variable()} is set, but not to an http:// or https:// URL. "
                    "Correct it, unset it, or give base_url."
                )
            return from_environment
        if (default := self.default_url()) is None:
            raise BatchError(f"{type(self).__name__} needs a base_url.")
        return default

    def _credentials_from_environment(self, url: str) -> tuple[str | None, dict[str, str]]:
        """The key and headers. They are for the environment's server or the provider's, and no other."""
        named = os.environ.get(self.url_variable() or "")
        if self.base_url is not None and not urls.is_among(url, named, self.default_url()):
            return None, {}
        key = next(filter(None, map(os.environ.get, self.key_variables)), None)
        headers = {name: os.environ.get(variable, "") for name, variable in self.header_variables.items()}
        for line in os.environ.get(self.header_lines_variable or "", "").splitlines():
            name, _, value = line.partition(":")
            headers[name.strip()] = value.strip()
        return key, {name: value for name, value in headers.items() if value}

    def _token_function(self) -> Callable[[], str] | None:
        if self.token_provider is None:
            return None
        try:
            function: Callable[[], str] = pkgutil.resolve_name(self.token_provider)
        except (ImportError, AttributeError, ValueError) as error:
            raise BatchError(f'token_provider must name a function as "module:function": {error}') from None
        if not callable(function):
            raise BatchError('token_provider must name a function as "module:function", not a value.')
        return function


class OpenAIProvider(Provider):
    """OpenAI, or any server that speaks its API: Azure, Gemini, OpenRouter, vLLM, Ollama, LiteLLM."""

    key_variables = ("OPENAI_API_KEY",)
    header_variables: ClassVar[Mapping[str, str]] = {
        "openai-organization": "OPENAI_ORG_ID",
        "openai-project": "OPENAI_PROJECT_ID",
    }
    header_lines_variable = "OPENAI_CUSTOM_HEADERS"

    api: Literal["chat", "responses"] = Field(default="chat", description="Which of OpenAI's APIs to call.")

    def url_variable(self) -> str:
        return "OPENAI_BASE_URL"

    def default_url(self) -> str:
        return "https://api.openai.com/v1"

    def wire_format(self) -> WireFormat:
        return OPENAI_RESPONSES if self.api == "responses" else OPENAI_CHAT

    def embedding_format(self) -> WireFormat:
        return OPENAI_EMBEDDINGS


class AnthropicProvider(Provider):
    """Anthropic's Messages API."""

    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    header_lines_variable = "ANTHROPIC_CUSTOM_HEADERS"

    def url_variable(self) -> str:
        return "ANTHROPIC_BASE_URL"

    def default_url(self) -> str:
        return "https://api.anthropic.com"

    def wire_format(self) -> WireFormat:
        return ANTHROPIC_MESSAGES
