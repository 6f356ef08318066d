import datetime as dt
import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import Literal

import dagster as dg
import pandas as pd
import pytest
import yaml
from pydantic import BaseModel, Field

from perf_dagster import BatchError, BatchResource, LLMBatchComponent, OpenAIProvider, llm_batch
from perf_dagster.assets.component.resources import ProviderAttributes
from perf_dagster.testing import Error
from tests.support.pipeline import QUIET, tickets


@dg.asset(name="tickets")
def source():
    return tickets(20)


def load(**attributes):
    text = yaml.safe_dump(
        {name: value for name, value in attributes.items() if value is not None}, sort_keys=False
    )
    return LLMBatchComponent.resolve_from_yaml(text).build_defs(None)


@pytest.fixture
def batch(provider, sqlite_url):
    """Loads a working batch's definitions, with these attributes changed; None removes one."""
    working = {
        "name": "triage",
        "source": "tickets",
        "key": "id",
        "prompt": "Classify {text}",
        "model": "model",
        "buckets": 4,
        "provider": {"type": "openai", "base_url": provider.base_url},
        "store": {"url": sqlite_url},
    }
    return lambda **changes: load(**working | changes)


def run(*definitions, **options):
    merged = dg.Definitions.merge(dg.Definitions([source], jobs=[dg.define_asset_job("all")]), *definitions)
    dg.Definitions.validate_loadable(merged)
    return merged.resolve_job_def("all").execute_in_process(run_config=QUIET, **options)


class Item(BaseModel):
    name: str = Field(pattern="^[a-z]+$")
    price: float = Field(ge=0)


class Customer(BaseModel):
    angry: bool
    since: dt.date | None = None


class Triage(BaseModel):
    """A ticket, sorted."""

    category: Literal["billing", "bug"] = Field(description="The {{ team }}")
    urgency: int = Field(ge=1, le=5)
    summary: str
    labels: list[Literal["a", "b"]] = Field(max_length=3)
    items: list[Item]
    customer: Customer = Field(description="Who wrote")
    order: str | None = Field(default=None, min_length=2, description="If any")


TRIAGE = """
category: {enum: [billing, bug], description: "The {{ team }}"}
urgency: {type: integer, minimum: 1, maximum: 5}
summary: string
labels: {items: {enum: [a, b]}, max_length: 3}
items:
  items:
    fields:
      name: {type: string, pattern: "^[a-z]+$"}
      price: {type: number, minimum: 0}
customer:
  description: Who wrote
  fields: {angry: boolean, since: {type: date, optional: true}}
order: {type: string, optional: true, min_length: 2, description: If any}
"""


def test_a_batch_moves_from_python_to_yaml_and_buys_nothing(pipeline, batch, provider):
    request = {
        "prompt": 'Reply as {{"a": 1}} {{% raw %}}\n{text}\n',
        "system": "007",
        "params": {"stop": ["\n", "1"], "temperature": 0},
        "max_output_tokens": 500,
    }
    assert pipeline.run(output=Triage, **request).success
    billed = provider.stats.billed

    definitions = batch(output=yaml.safe_load(TRIAGE), output_description="A ticket, sorted.", **request)
    result = run(definitions)

    assert provider.stats.billed == billed == 20
    pd.testing.assert_frame_equal(result.asset_value("triage"), pipeline.table)
    assert definitions.assets[0].code_versions_by_key == pipeline.batch.assets[0].code_versions_by_key


@pytest.mark.slow
def test_components_keep_their_own_resources_beside_the_projects(batch, provider, tmp_path):
    anthropic = {"type": "anthropic", "base_url": provider.anthropic_base_url}
    project = {
        "batch": BatchResource(store_url=f"sqlite:///{tmp_path}/project.db"),
        "llm": OpenAIProvider(base_url=provider.base_url, api="responses"),
    }

    result = run(
        batch(),
        batch(
            key_prefix="other",
            provider=anthropic,
            max_output_tokens=50,
            store={"url": f"sqlite:///{tmp_path}/other.db"},
        ),
        batch(name="shared", provider=None, store=None, store_key="batch"),
        batch(name="vectors", source="triage", prompt=None, text="{answer}"),
        dg.Definitions(resources=project),
    )

    assert {call.api for call in provider.calls} == {"chat", "messages", "responses", "embeddings"}
    assert len(result.asset_value("vectors")["embedding"]) == 20
    assert {path.name for path in tmp_path.rglob("*.db")} == {"project.db", "other.db", "store.db"}


def test_secrets_are_read_when_the_run_starts(batch, provider, sqlite_url, monkeypatch):
    named = {"base_url_env": "URL", "api_key_env": "KEY", "headers_env": {"x-team": "TEAM"}}
    definitions = batch(
        provider={"type": "openai", "headers": {"x-app": "1"}, **named}, store={"url_env": "STORE"}
    )
    for name, value in {"URL": provider.base_url, "KEY": "sk-1", "TEAM": "t-1", "STORE": sqlite_url}.items():
        monkeypatch.setenv(name, value)

    run(definitions)

    headers = provider.calls[0].headers
    assert (headers["authorization"], headers["x-team"], headers["x-app"]) == ("Bearer sk-1", "t-1", "1")


@pytest.mark.parametrize(("commit", "published"), [(None, False), ({"max_failure_rate": 0.1}, True)])
def test_the_commit_policy_decides(batch, provider, commit, published):
    provider.configure(respond=lambda call: Error(400) if call.prompt.endswith(" 7") else None)

    assert run(batch(commit=commit), raise_on_error=False).success == published


def test_a_scheduled_day_reads_and_writes_its_own_files(batch, tmp_path):
    tickets(5).to_csv(tmp_path / "in-2025-01-02.csv", index=False)
    definitions = batch(
        source=None,
        source_file=f"{tmp_path}/in-{{partition}}.csv",
        destination=f"{tmp_path}/out-{{partition}}.parquet",
        partitions_def={"type": "daily", "start_date": "2025-01-01", "timezone": "Europe/Paris"},
        schedule={"cron": "0 2 * * *", "running": True},
        window={"days": 30},
        retries={"max_attempts": 2},
    )

    definitions.resolve_job_def("triage_schedule_job").execute_in_process(
        partition_key="2025-01-02", run_config=QUIET
    )

    [schedule] = definitions.schedules
    assert (schedule.execution_timezone, schedule.default_status.value) == ("Europe/Paris", "RUNNING")
    assert len(pd.read_parquet(tmp_path / "out-2025-01-02.parquet")) == 5


def test_a_file_is_read_after_the_batch_that_writes_it(batch, tmp_path):
    file = str(tmp_path / "first.parquet")

    result = run(
        batch(destination=file), batch(name="second", source="triage", source_file=file, prompt="{answer}")
    )

    assert len(result.asset_value("second")) == 20


def test_an_automation_condition_comes_from_a_template():
    text = "name: a\nsource: b\nprompt: '{c}'\nautomation_condition: '{{ dg.AutomationCondition.eager() }}'"

    component = LLMBatchComponent.resolve_from_yaml(text, scope={"dg": dg})

    conditions = [
        spec.automation_condition for asset in component.build_defs(None).assets for spec in asset.specs
    ]
    assert conditions == [dg.AutomationCondition.eager()] * 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source": None}, "Give source"),
        ({"source": "tickets.csv"}, "source_file: tickets.csv"),
        ({"text": "{text}"}, "exactly one of prompt"),
        ({"prompt": None, "text": "{text}", "system": "Hi"}, "takes no system"),
        ({"provider_key": "llm"}, "provider or provider_key"),
        ({"provider": {"type": "anthropic", "api": "chat"}}, "only for type: openai"),
        ({"provider": {"type": "openai", "api_key_env": "sk-secret"}}, "not its value"),
        ({"provider": {"type": "openai", "api_key_env": "{{ env.secret }}"}}, "not its value"),
        ({"provider": {"type": "openai", "base_url": "{{ env.NEVER_SET }}"}}, "base_url is empty"),
        ({"store": {"url": "postgresql://me:secret@127.0.0.1/db"}}, "holds a password"),
        ({"store": {"url": "{{ env.NEVER_SET }}"}}, "store needs url"),
        ({"output": {}}, "one or more field names"),
        ({"output": {"_a": "string"}}, "output._a"),
        ({"output": {"a": {"description": "What?"}}}, "output.a must have exactly one"),
        ({"output": {"a": {"items": {"type": "string", "minimum": 1}}}}, "output.a.items: minimum goes with"),
        ({"output": {"a": {"type": "integer", "minimum": 5, "maximum": 1}}}, "from 5 to 1"),
    ],
)
def test_a_mistake_is_named_when_the_definitions_load(batch, changes, message):
    with pytest.raises(BatchError, match=re.escape(message)) as error:
        batch(**changes)

    assert "secret" not in str(error.value)


def test_yes_and_no_must_be_quoted():
    with pytest.raises(Exception, match="valid string"):
        LLMBatchComponent.resolve_from_yaml(
            "{name: a, source: b, prompt: '{c}', output: {d: {enum: [yes, no]}}}"
        )


def test_every_option_has_an_attribute():
    assert inspect.signature(llm_batch).parameters.keys() <= LLMBatchComponent.model_fields.keys()
    assert OpenAIProvider.model_fields.keys() - ProviderAttributes.model_fields.keys() == {"api_key"}


def test_the_manuals_batches_load():
    page = Path(__file__).parents[2] / "docs" / "yaml.md"
    blocks = [
        yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    ]

    definitions = dg.Definitions.merge(*(load(**block["attributes"]) for block in blocks))

    dg.Definitions.validate_loadable(definitions)
    assert len(definitions.assets) == 3 * len(blocks) > 0


def test_importing_the_package_does_not_build_the_component():
    code = "import sys, perf_dagster; assert 'perf_dagster.assets.component' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
