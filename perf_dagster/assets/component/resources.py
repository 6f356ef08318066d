"""The provider and the store in YAML. Secrets are named, and read only when a step runs."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import parse_qs, urlsplit

import dagster as dg

from perf_dagster.assets.providers import AnthropicProvider, OpenAIProvider, Provider
from perf_dagster.assets.resource import BatchResource
from perf_dagster.records import BatchError

# Not templated: "{{ env.KEY }}" would put the secret itself where Dagster records its name.
_NAMES_A_VARIABLE = dg.Resolver.passthrough(description="The name of an environment variable.")


class ProviderAttributes(dg.Model, dg.Resolvable):
    """The options of OpenAIProvider or AnthropicProvider."""

    type: Literal["openai", "anthropic"]
    base_url: str | None = None
    base_url_env: Annotated[str | None, _NAMES_A_VARIABLE] = None
    api_key_env: Annotated[str | None, _NAMES_A_VARIABLE] = None
    token_provider: str | None = None
    headers: Annotated[dict[str, str] | None, dg.Resolver.passthrough("Headers that are not secret.")] = None
    headers_env: Annotated[dict[str, str] | None, _NAMES_A_VARIABLE] = None
    api: Literal["chat", "responses"] | None = None
    model: str | None = None  # type: ignore[assignment]  # hides Resolvable.model
    max_concurrency: int | None = None
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    timeout_s: float | None = None
    endpoint_id: str | None = None
    poll_interval_s: float | None = None
    prices: dict[str, dict[str, float]] | None = None
    schema_in_prompt: bool | None = None

    def resource(self) -> Provider:
        if self.api is not None and self.type != "openai":
            raise BatchError("provider.api is only for type: openai.")
        secret_headers = {
            name: _variable(f"provider.headers_env.{name}", variable)
            for name, variable in (self.headers_env or {}).items()
        }
        options: dict[str, Any] = {
            **self.model_dump(exclude={"type", "base_url_env", "api_key_env", "headers_env"}),
            "base_url": _url("provider.base_url", self.base_url, self.base_url_env),
            "api_key": _variable("provider.api_key_env", self.api_key_env),
            "headers": {**(self.headers or {}), **secret_headers} or None,
        }
        # An unset "{{ env.URL }}" is None, and the rows must not go to the default server instead.
        if "base_url" in self.model_fields_set and not options["base_url"]:
            raise BatchError("provider.base_url is empty. Set its variable, or leave it out for the default.")
        kind = OpenAIProvider if self.type == "openai" else AnthropicProvider
        return kind(**{name: value for name, value in options.items() if value is not None})


class StoreAttributes(dg.Model, dg.Resolvable):
    """Where answers are kept: sqlite:///path, or postgresql://..."""

    url: str | None = None
    url_env: Annotated[str | None, _NAMES_A_VARIABLE] = None

    def resource(self) -> BatchResource:
        url = _url("store.url", self.url, self.url_env)
        if not url:
            raise BatchError("store needs url or url_env. Leave store out for the default SQLite file.")
        return BatchResource(store_url=url)


def _url(option: str, written: str | None, variable: str | None) -> str | None:
    if written is None:
        return _variable(f"{option}_env", variable)
    if variable is not None:
        raise BatchError(f"Give {option} or {option}_env, not both.")
    parts = urlsplit(written)
    if parts.password or "password" in parse_qs(parts.query):
        raise BatchError(
            f"{option} holds a password. Put the URL in a variable, and name that in {option}_env."
        )
    return written


def _variable(option: str, name: str | None) -> dg.EnvVar | None:
    if name is None:
        return None
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):  # so a pasted key is refused, and never repeated
        raise BatchError(f"{option} must be an environment variable's name in capitals, not its value.")
    return dg.EnvVar(name)
