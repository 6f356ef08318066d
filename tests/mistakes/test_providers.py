"""Providers as they really behave. Each test names where its provider's behaviour is described."""

import sys

import dagster as dg
import pandas as pd
import pytest
from click.testing import CliRunner
from pydantic import BaseModel, Field

from perf_dagster import RetryBudget
from perf_dagster.cli import main
from perf_dagster.testing import Answer, Error, Raw
from tests.support.pipeline import PRICES, QUIET, tickets


@pytest.fixture
def pipeline(pipeline):
    pipeline.source = tickets(3)
    pipeline.options["buckets"] = 1
    return pipeline


# console.groq.com/docs/errors, as quoted in github.com/laravel/ai/pull/925
GROQ = Raw(498, {"error": {"message": "The flex tier is at capacity.", "code": "capacity_exceeded"}})
# github.com/google-gemini/gemini-cli/issues/20309
GOOGLE = Raw(
    499, [{"error": {"code": 499, "message": "The operation was cancelled.", "status": "CANCELLED"}}]
)
# github.com/can1357/oh-my-pi/pull/8476
DASHSCOPE = Error(
    429,
    "You exceeded your current quota, please check your plan and billing details. "
    "For details, see: https://help.aliyun.com/zh/model-studio/error-code#token-limit",
    "insufficient_quota",
)
# docs.aws.amazon.com/bedrock/latest/APIReference/API_runtime_ResponseStream.html
BEDROCK = Raw(424, {"message": "An error occurred while processing the model."})


@pytest.mark.parametrize(
    "error", [GROQ, GOOGLE, DASHSCOPE, BEDROCK], ids=["groq", "google", "dashscope", "aws"]
)
def test_an_error_that_passes_is_retried(pipeline, provider, error):
    provider.configure(
        respond=lambda call: error if call.attempt == 1 and call.prompt.endswith("0") else None
    )
    assert pipeline.run(retries=RetryBudget(min_retries=3)).check["ok"] == 3


def test_claude_has_room_to_think_by_default(pipeline, provider):
    """platform.claude.com/docs/en/models/sonnet-5/migration-guide"""
    pipeline.anthropic = True
    provider.configure(thinking_tokens=9000)
    run = pipeline.run(model="claude-sonnet-5")
    assert (run.check["ok"], run.billed, provider.stats.output_tokens > 27_000) == (3, 3, True)


def test_a_thinking_budget_that_claude_refuses_is_refused_by_the_plan(pipeline):
    """platform.claude.com/docs/en/models/sonnet-5/migration-guide"""
    pipeline.anthropic = True
    run = pipeline.run(
        model="claude-sonnet-5", params={"thinking": {"type": "enabled", "budget_tokens": 2000}}
    )
    assert ("adaptive" in run.error, run.sent) == (True, 0)


def test_claude_through_a_gateway_gets_bounds_as_a_description(pipeline, provider):
    """github.com/Kiln-AI/Kiln/pull/1549"""

    class Rating(BaseModel):
        stars: int = Field(ge=1, le=5)
        tags: list[str] = Field(default=[], max_length=3)

    provider.configure(respond=lambda call: {"stars": 9 if call.prompt.endswith("0") else 5, "tags": []})
    run = pipeline.run(model="anthropic/claude-sonnet-5", output=Rating)
    assert run.check["ok"] == 2  # the bound is still checked here
    schema = provider.calls[0].body["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["stars"]["description"] == "{maximum: 5, minimum: 1}"


@pytest.mark.parametrize("path", ["/openai/v1", "/openai/deployments/nightly?api-version=2024-10-21"])
def test_an_azure_batch_deployment(pipeline, provider, path):
    """github.com/BerriAI/litellm/issues/9122; `_prepare_url` in the SDK's openai/lib/azure.py"""
    provider.configure(batch_only=True, models=["nightly"] if "deployments" in path else None)
    pipeline.llm["base_url"] = provider.anthropic_base_url + path
    assert pipeline.run(delivery="batch_api").check["ok"] == 3
    assert (provider.stats.batch_billed, provider.stats.files) == (3, 0)


def test_live_calls_to_an_azure_batch_deployment_say_what_to_change(pipeline, provider):
    provider.configure(batch_only=True)
    assert 'delivery="batch_api"' in pipeline.run().error


def test_requests_per_minute_raises_a_stated_limit(pipeline, provider):
    """LiteLLM 1.108 passes on the headers of whichever of a model's deployments answered."""
    body = {"choices": [{"message": {"content": "Yes"}, "finish_reason": "stop"}]}
    provider.configure(
        respond=lambda call: Raw(200, body, {"x-ratelimit-limit-requests": "1"}), latency_s=0.02
    )
    pipeline.source = tickets(20)
    pipeline.llm |= {"requests_per_minute": 60_000, "max_concurrency": 1}
    assert pipeline.run().check["ok"] == 20  # at the stated limit, this would outlast the test's timeout


def test_a_workspace_that_keeps_calls_in_the_us_pays_a_tenth_more(pipeline, provider):
    """docs.aws.amazon.com/claude-platform/latest/userguide/data-residency"""

    def reply(call):
        usage = {
            "input_tokens": 1000,
            "output_tokens": 0,
            "inference_geo": "us" if "0" in call.prompt else "global",
        }
        return Raw(
            200, {"content": [{"type": "text", "text": "Yes"}], "stop_reason": "end_turn", "usage": usage}
        )

    pipeline.anthropic = True
    provider.configure(respond=reply)
    pipeline.run(model="claude-opus-4-6")
    assert pipeline.table["_cost_usd"].tolist() == pytest.approx([0.0055, 0.005, 0.005])


ACME = """
import json

from perf_dagster import Provider
from perf_dagster.records import Reply, Usage
from perf_dagster.wire import WireFormat


class Shouting(WireFormat):
    name = "shouting"

    def url(self, server, spec):
        return server.url(f"/{spec.model}/chat/completions")

    def signer(self, server):
        return lambda method, url, headers, body: {"x-length": str(len(body))}

    def body(self, request, server, spec):
        return {"messages": [{"role": "user", "content": request.messages[-1].content}]}

    def read(self, raw):
        return Reply(raw, json.loads(raw)["choices"][0]["message"]["content"].upper(), usage=Usage(1, 1))


class ShoutingProvider(Provider):
    def wire_format(self):
        return Shouting()
"""


@pytest.fixture
def bought_in_a_custom_format(pipeline, provider, tmp_path, monkeypatch):
    """Returns a function that registers the format, as installing its package would."""
    package = tmp_path / "site"
    package.mkdir()
    (package / "shouting.py").write_text(ACME)
    monkeypatch.syspath_prepend(package)
    from shouting import ShoutingProvider

    provider.configure(respond=lambda call: Answer("yes"))
    assets, resources = pipeline.definitions()
    llm = ShoutingProvider(base_url=provider.base_url, endpoint_id="acme", prices=PRICES)
    dg.materialize(assets, resources=resources | {"llm": llm}, run_config=QUIET, instance=pipeline.instance)
    call = provider.calls[0]
    assert (call.path, call.headers["x-length"]) == (
        "/v1/model/chat/completions",
        call.headers["content-length"],
    )

    def install():
        folder = tmp_path / "installed" / "shouting-1.0.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text("Name: shouting\nVersion: 1.0\n")
        (folder / "entry_points.txt").write_text("[perf_dagster.formats]\nshouting = shouting:Shouting\n")
        monkeypatch.syspath_prepend(folder.parent)

    yield install
    del sys.modules["shouting"]


def test_planning_after_leaving_a_custom_format(pipeline, bought_in_a_custom_format):
    run = pipeline.run()
    assert (run.success, run.billed) == (True, 3), run.error


def test_export_reads_a_custom_format_through_its_entry_point(pipeline, bought_in_a_custom_format, tmp_path):
    command = ["export", "triage", str(tmp_path / "out.parquet"), "--store-url", pipeline.store_url]

    def exported(*options):
        assert CliRunner().invoke(main, [*command, *options]).exit_code == 0
        return pd.read_parquet(tmp_path / "out.parquet")["answer"].tolist()

    assert exported() == ["YES"] * 3  # the gate has kept the published answers
    assert "perf_dagster.formats" in CliRunner().invoke(main, [*command, "--raw"]).output
    bought_in_a_custom_format()
    assert exported("--raw") == ["YES"] * 3
