import json
import re

import dagster as dg
import pytest

from perf_dagster import AnthropicProvider, OpenAIProvider
from perf_dagster.testing import Error, Raw
from tests.support.pipeline import number_of
from tests.support.records import everything_in

KEY, HEADER, PASSWORD = "key-5f1c9a7e42", "header-83b6d0c1", "password-e97a24"
tokens = []


def next_token():
    tokens.append(f"token-{len(tokens)}")
    return tokens[-1]


def test_an_azure_style_url_and_header(pipeline, provider, monkeypatch):
    monkeypatch.setenv("DEPLOYMENT_KEY", KEY)
    base_url = f"{provider.anthropic_base_url}/openai/deployments/model?api-version="
    pipeline.llm |= {"base_url": base_url + "2024-10-21", "headers": {"api-key": dg.EnvVar("DEPLOYMENT_KEY")}}
    assert pipeline.run().success
    assert provider.calls[0].path == "/openai/deployments/model/chat/completions?api-version=2024-10-21"
    assert provider.calls[0].headers["api-key"] == KEY
    pipeline.llm["base_url"] = base_url + "2025-04-01"
    assert pipeline.run().sent == 0


def test_a_token_is_renewed_when_it_is_refused(pipeline, provider):
    tokens.clear()
    provider.configure(api_key="token-1")
    pipeline.llm["token_provider"] = f"{__name__}:next_token"
    assert pipeline.run().check["ok"] == 3
    assert tokens == ["token-0", "token-1"]


@pytest.mark.parametrize("name", ["no_such_module:token", "os:no_such_function", "os:sep", "not a name"])
def test_a_token_provider_must_be_a_function(pipeline, name):
    pipeline.llm["token_provider"] = name
    run = pipeline.run()
    assert "module:function" in run.error
    assert run.sent == 0


def test_the_providers_own_key_is_not_sent_to_another_server(pipeline, provider, api, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert pipeline.run().billed == 3
    assert KEY not in json.dumps([call.headers for call in provider.calls])


@pytest.mark.parametrize("kind", [OpenAIProvider, AnthropicProvider])
def test_the_default_endpoint_takes_its_key_from_the_environment(kind, monkeypatch):
    monkeypatch.setenv(kind.key_variables[0], KEY)
    assert kind().settings(embeds=False).endpoint.api_key == KEY


@pytest.mark.slow
@pytest.mark.parametrize("from_environment", [True, False])
def test_secrets_are_recorded_nowhere_even_when_echoed(
    pipeline, provider, monkeypatch, capfd, from_environment
):
    url = provider.anthropic_base_url.replace("//", f"//user:{PASSWORD}@") + f"/{PASSWORD}/v1?key={PASSWORD}"
    given = {"api_key": KEY, "header": HEADER, "base_url": url}
    if from_environment:
        for name, value in given.items():
            monkeypatch.setenv(f"LLM_{name}", value)
            given[name] = dg.EnvVar(f"LLM_{name}")
    pipeline.llm |= {"headers": {"x-team": given.pop("header")}, **given}
    assets, resources = pipeline.definitions()
    echo = f"echoed {KEY} {HEADER} {url}"
    home = pipeline.folder / "dagster"
    home.mkdir()
    row_errors = [
        Error(400, f"prompt is too long {echo}"),
        Raw(200, {"error": {"code": 400, "message": echo}}),
        None,
    ]
    with dg.instance_for_test(temp_dir=str(home)) as instance:
        for respond in (lambda call: row_errors[number_of(call)], lambda call: Error(401, echo)):
            provider.configure(respond=respond)
            dg.materialize(assets, resources=resources, instance=instance, raise_on_error=False)

    assert provider.calls[0].headers["x-team"] == HEADER
    ours = [everything_in(pipeline.folder / name) for name in ("store", "tables")]
    shown = [*ours, everything_in(home / "history" / "runs"), "".join(capfd.readouterr())]
    secrets = re.compile(f"{KEY}|{HEADER}|{PASSWORD}")
    assert ["echoed" in text for text in shown] == [True] * 4
    assert [secrets.findall(text) for text in [*shown, repr(resources["llm"])]] == [[]] * 5
    assert secrets.findall(everything_in(home)) == []
