"""Rows go only where the user meant, and secrets stay in the user's code."""

import json

import dagster as dg
import pytest

from perf_dagster import AnthropicProvider, BatchError, BatchResource, OpenAIProvider
from perf_dagster.testing import Error, SimulatedProvider
from tests.support.pipeline import QUIET, tickets

KEY = "key-5f1c9a7e42"


@pytest.fixture
def pipeline(pipeline):
    pipeline.source = tickets(2)
    pipeline.options["buckets"] = 1
    return pipeline


def materialize(pipeline, llm, config=None):
    assets, resources = pipeline.definitions()
    config = QUIET | {"resources": {"llm": {"config": config}}} if config else QUIET
    return dg.materialize(assets, resources=resources | {"llm": llm}, run_config=config)


@pytest.mark.parametrize(
    ("kind", "prefix", "key_variable"),
    [
        (OpenAIProvider, "OPENAI", "OPENAI_API_KEY"),
        (AnthropicProvider, "ANTHROPIC", "ANTHROPIC_API_KEY"),
        (AnthropicProvider, "ANTHROPIC", "ANTHROPIC_AUTH_TOKEN"),
    ],
)
def test_the_sdks_variables_lead_to_the_companys_gateway(
    pipeline, provider, monkeypatch, kind, prefix, key_variable
):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    monkeypatch.setenv(f"{prefix}_BASE_URL", provider.anthropic_base_url)
    monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", "x-team: data\nx-site: north")
    monkeypatch.setenv(key_variable, KEY)
    assert kind().settings(embeds=False).endpoint.address == provider.anthropic_base_url  # before any sending
    provider.configure(api_key=KEY)
    materialize(pipeline, kind())
    assert [(call.headers["x-team"], call.headers["x-site"]) for call in provider.calls] == [
        ("data", "north")
    ] * 2


def test_base_url_beats_the_variable_and_gets_none_of_the_gateways_credentials(
    pipeline, provider, monkeypatch
):
    with SimulatedProvider() as gateway:
        monkeypatch.setenv("OPENAI_BASE_URL", gateway.base_url)
        for name in ("OPENAI_API_KEY", "OPENAI_PROJECT_ID"):
            monkeypatch.setenv(name, KEY)
        assert pipeline.run().billed == 2
        assert KEY not in json.dumps([call.headers for call in provider.calls])
        materialize(pipeline, OpenAIProvider(base_url=f"{gateway.base_url}/"))
        assert gateway.calls[0].headers["openai-project"] == KEY


@pytest.mark.parametrize("value", ["", "gateway.example.invalid/v1"])
def test_an_unusable_url_variable_never_means_the_default(monkeypatch, value):
    monkeypatch.setenv("OPENAI_BASE_URL", value)
    with pytest.raises(BatchError, match="OPENAI_BASE_URL"):
        OpenAIProvider().settings(embeds=False)


def test_variables_are_read_outside_a_run(monkeypatch, provider):
    llm = OpenAIProvider(base_url=dg.EnvVar("URL"), api_key=dg.EnvVar("KEY"), headers={"a": dg.EnvVar("KEY")})
    monkeypatch.setenv("URL", provider.base_url)
    monkeypatch.delenv("KEY", raising=False)
    with pytest.raises(BatchError, match="api_key names the environment variable KEY"):
        llm.settings(embeds=False)
    monkeypatch.setenv("KEY", KEY)
    endpoint = llm.settings(embeds=False).endpoint
    assert (endpoint.address, endpoint.api_key, endpoint.headers) == (provider.base_url, KEY, {"a": KEY})
    assert BatchResource(store_url=dg.EnvVar("URL")).url() == provider.base_url


@pytest.mark.parametrize("spelling", ["{url}/", " {url}", "{url}?api-version=1", "{upper}"])
def test_the_old_base_url_as_endpoint_id_keeps_every_answer(pipeline, provider, spelling):
    old = spelling.format(url=provider.base_url, upper=provider.base_url.replace("http", "HTTP"))
    pipeline.llm["base_url"] = old
    assert pipeline.run().billed == 2
    pipeline.llm |= {"base_url": f"{provider.anthropic_base_url}/moved/v1", "endpoint_id": old}
    run = pipeline.run()
    assert (run.success, run.billed) == (True, 0)


@pytest.mark.parametrize("delivery", ["live", "batch_api"])
def test_a_key_in_the_urls_path_is_not_shown_or_stored(pipeline, provider, delivery):
    pipeline.llm["base_url"] = f"{provider.anthropic_base_url}/{KEY}/v1"
    provider.configure(respond=lambda call: Error(400, f"No {call.path}") if "1" in call.prompt else None)
    run = pipeline.run(delivery=delivery)
    assert KEY in provider.calls[0].path
    assert KEY not in repr(run.result.all_events)
    assert [
        path for path in pipeline.folder.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ] == []


def defaults(resource):
    """What Dagster records of a resource, and opens the Launchpad with."""
    return resource.get_resource_definition().config_schema.as_field().default_value


def test_the_recorded_config_runs_and_holds_no_secret(pipeline, provider, monkeypatch):
    monkeypatch.setenv("SITE", "north")
    url = f"{provider.anthropic_base_url}/{KEY}/v1?key={KEY}"
    llm = OpenAIProvider(
        base_url=url, api_key=KEY, headers={"x-a": KEY, "x-b": dg.EnvVar("SITE")}, endpoint_id=url
    )
    assert (llm.api_key, llm.base_url) == (KEY, url)
    assert KEY not in json.dumps(defaults(llm))
    provider.configure(api_key=KEY)
    materialize(pipeline, llm, defaults(llm))
    call = provider.calls[0]
    assert (call.path, call.headers["x-a"], call.headers["x-b"]) == (
        f"/{KEY}/v1/chat/completions?key={KEY}",
        KEY,
        "north",
    )


def test_run_config_can_still_replace_a_secret(pipeline, provider):
    llm = OpenAIProvider(base_url=provider.base_url, api_key=KEY)
    provider.configure(api_key="another")
    materialize(pipeline, llm, defaults(llm) | {"api_key": "another"})
    assert provider.stats.billed == 2


def test_a_mask_that_was_edited_is_never_sent(pipeline, provider):
    llm = OpenAIProvider(base_url=f"{provider.anthropic_base_url}/{KEY}/v1")
    with pytest.raises(dg.Failure, match="give base_url in full"):
        materialize(pipeline, llm, {"base_url": defaults(llm)["base_url"].replace("v1", "v2")})
    assert provider.stats.requests == 0


def test_configure_at_launch_records_no_secret(pipeline, provider):
    llm = OpenAIProvider.configure_at_launch(api_key=KEY)
    fields = llm.get_resource_definition().config_schema.as_field().config_type.fields
    assert fields["api_key"].default_value == "********"
    provider.configure(api_key=KEY)
    materialize(pipeline, llm, {"base_url": provider.base_url})
    assert provider.stats.billed == 2


def test_a_provider_inside_another_resource_keeps_its_secret(provider):
    class Team(dg.ConfigurableResource):
        llm: OpenAIProvider

    @dg.asset
    def key(team: Team) -> str:
        return team.llm.api_key

    team = Team(llm=OpenAIProvider(base_url=provider.base_url, api_key=KEY))
    assert dg.materialize_to_memory([key], resources={"team": team}).output_for_node("key") == KEY


def test_an_invalid_option_is_not_repeated():
    with pytest.raises(ValueError, match="api_key") as error:
        OpenAIProvider(api_key=[KEY])
    assert KEY not in str(error.value)


def test_a_number_from_a_variable(pipeline, provider, monkeypatch):
    monkeypatch.setenv("CALLS", "1")
    llm = OpenAIProvider(base_url=provider.base_url, max_concurrency=dg.EnvVar.int("CALLS"))
    assert llm.settings(embeds=False).max_concurrency == 1
    assert materialize(pipeline, llm).success
