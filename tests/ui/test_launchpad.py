"""The Launchpad's own config runs, and no secret of the code reaches the browser or Dagster's records."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.dagster_dev import DagsterDev, wait_for
from tests.support.records import everything_in

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

SECRET = "secret-5f1c9a7e42"
RUNS = "{ runsOrError { ... on Runs { results { status runConfigYaml } } } }"
DEFINITIONS = """
import dagster as dg
import pandas as pd

from perf_dagster import BatchResource, OpenAIProvider, llm_batch


@dg.asset
def tickets():
    return pd.DataFrame({{"id": [1, 2], "text": ["One", "Two"]}})


options = {{"source": tickets, "key": "id", "prompt": "{{text}}", "model": "m", "buckets": 1}}
triage, summary = llm_batch("triage", provider_key="own", **options), llm_batch("summary", **options)
plans = ["tickets", "triage_plan", "summary_plan"]
defs = dg.Definitions(
    assets=[tickets, *triage.assets, *summary.assets],
    jobs=[dg.define_asset_job("plan", selection=plans, executor_def=dg.in_process_executor)],
    resources={{
        "batch": BatchResource(store_url={store_url!r}),
        "own": OpenAIProvider(base_url={base_url!r}, api_key={secret!r}, headers={{"x-team": {secret!r}}}),
        "llm": OpenAIProvider(base_url={base_url!r}, api_key=dg.EnvVar("LLM_KEY")),
    }},
)
"""


@pytest.fixture
def dev(chromium, tmp_path, tmp_path_factory, provider, postgres_url, monkeypatch):
    monkeypatch.setenv("LLM_KEY", SECRET)
    code = tmp_path_factory.mktemp("code")
    base_url = f"{provider.anthropic_base_url}/{SECRET}/v1?key={SECRET}"
    store_url = f"{postgres_url}{'&' if '?' in postgres_url else '?'}password={SECRET}"
    (code / "defs.py").write_text(DEFINITIONS.format(store_url=store_url, base_url=base_url, secret=SECRET))
    location = {"python_file": {"relative_path": "defs.py", "location_name": "team"}}
    (code / "workspace.yaml").write_text(json.dumps({"load_from": [location]}))
    with DagsterDev(code / "workspace.yaml", tmp_path) as server:
        yield server


def test_the_launchpads_own_config_runs_unchanged(dev, page, tmp_path):
    replies = []
    page.on(
        "requestfinished",
        lambda request: "/graphql" in request.url and replies.append(request.response().text()),
    )

    page.goto("/locations/team/jobs/plan")
    page.get_by_role("button", name="Materialize all").click(modifiers=["Shift"])
    expect(page.get_by_role("dialog").get_by_text("store_url").first).to_be_visible()
    launch = page.get_by_role("dialog").get_by_role("button", name="Materialize")
    expect(launch).to_be_enabled()
    page.screenshot(path=tmp_path / "launchpad.png")
    launch.click()

    def ended():
        runs = dev.query(RUNS)["runsOrError"]["results"]
        return [run for run in runs if run["status"] in ("SUCCESS", "FAILURE")]

    [run] = wait_for(ended, "the run to end")
    assert run["status"] == "SUCCESS"
    assert "********" in run["runConfigYaml"]

    page.goto("/locations/team/resources/own")
    expect(page.get_by_text("********").first).to_be_visible()
    assert any("store_url" in reply for reply in replies)
    assert SECRET not in "".join([*replies, everything_in(dev.home)])
