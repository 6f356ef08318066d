"""The provider and the store in YAML. Secrets are named, and read only when a step runs."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_origin
from urllib.parse import parse_qs, urlsplit

import dagster as dg
from pydantic import Field, ValidationError, create_model

from perf_dagster.assets.clouds import BedrockProvider, VertexProvider
from perf_dagster.assets.providers import AnthropicProvider, OpenAIProvider, Provider
from perf_dagster.assets.resource import BatchResource
from perf_dagster.records import BatchError

# Not templated: "{{ env.KEY }}" would put the secret itself where Dagster records its name.
NAMES_A_VARIABLE = dg.Resolver.passthrough(description="The name of an environment variable.")


_PROVIDERS: dict[str, type[Provider]] = {
    "openai": OpenAIProvider,
    "anthropic": AnthropicProvider,
    "bedrock": BedrockProvider,
    "vertex": VertexProvider,
}


class _ProviderSecrets(dg.Model, dg.Resolvable):
    """The attributes of `provider` that differ from the options in Python."""

    type: Literal["openai", "anthropic", "bedrock", "vertex"]
    base_url_env: Annotated[str | None, NAMES_A_VARIABLE] = None
    api_key_env: Annotated[str | None, NAMES_A_VARIABLE] = None
    headers: Annotated[dict[str, str] | None, dg.Resolver.passthrough("Headers that are not secret.")] = None
    headers_env: Annotated[dict[str, str] | None, NAMES_A_VARIABLE] = None

    def resource(self) -> Provider:
        kind = _PROVIDERS[self.type]
        options = self.model_dump(exclude=set(_ProviderSecrets.model_fields), exclude_none=True)
        if foreign := sorted(options.keys() - kind.model_fields.keys()):
            types = [name for name, other in _PROVIDERS.items() if foreign[0] in other.model_fields]
            raise BatchError(f"provider.{foreign[0]} is only for type: {' or '.join(types)}.")
        secret_headers = {
            name: _variable(f"provider.headers_env.{name}", variable)
            for name, variable in (self.headers_env or {}).items()
        }
        options |= {
            "base_url": url_of("provider.base_url", options.get("base_url"), self.base_url_env),
            "api_key": _variable("provider.api_key_env", self.api_key_env),
            "headers": {**(self.headers or {}), **secret_headers} or None,
        }
        # An unset "{{ env.URL }}" is None, and the rows must not go to the default server instead.
        for name in ("base_url", "region", "profile", "project_id"):
            if name in self.model_fields_set and not options.get(name):
                raise BatchError(
                    f"provider.{name} is empty. Set its variable, or leave it out for the default."
                )
        try:
            return kind(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            raise BatchError(f"provider.{problem['loc'][0]}: {problem['msg']}.") from None


def _options() -> dict[str, Any]:
    """Every provider's options as optional attributes, so that each is declared once, on its resource."""
    options = {}
    for kind in _PROVIDERS.values():
        for name, field in kind.model_fields.items():
            if name != "api_key" and name not in _ProviderSecrets.model_fields:
                annotation: Any = str if get_origin(field.annotation) is Literal else field.annotation
                options[name] = (annotation | None, Field(default=None, description=field.description))
    return options


if TYPE_CHECKING:
    ProviderAttributes = _ProviderSecrets
else:
    ProviderAttributes = create_model(
        "ProviderAttributes", __base__=_ProviderSecrets, __doc__="A provider's options.", **_options()
    )


class StoreAttributes(dg.Model, dg.Resolvable):
    """Where answers are kept: sqlite:///path, or postgresql://..."""

    url: str | None = None
    url_env: Annotated[str | None, NAMES_A_VARIABLE] = None

    def resource(self) -> BatchResource:
        url = url_of("store.url", self.url, self.url_env)
        if not url:
            raise BatchError("store needs url or url_env. Leave store out for the default SQLite file.")
        return BatchResource(store_url=url)


def url_of(option: str, written: str | None, variable: str | None) -> str | None:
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
