"""Both options in Dagster's runs, in YAML, and under the commands."""

import dagster as dg
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

from perf_dagster import (
    Accuracy,
    BatchResource,
    Distill,
    Escalate,
    LLMBatchComponent,
    OpenAIProvider,
    embedding_batch,
    llm_batch,
)
from perf_dagster.cli import main
from perf_dagster.engine.job import Job
from perf_dagster.engine.judging.tables import Partition
from perf_dagster.store import Store
from perf_dagster.testing import SimulatedProvider
from tests.fewer_calls.support import Triage, team_of, tickets, triage
from tests.support.ageing import age_answers
from tests.support.pipeline import QUIET

BOTH = {"distill": Distill(), "escalate": Escalate("spare", when=lambda answer: answer.team == "other")}


@pytest.fixture
def both(triaging):
    triaging.source = tickets(400)
    triaging.options |= BOTH
    return triaging


def command(notebook, *arguments):
    environment = {"PERF_DAGSTER_STORE_URL": notebook.store_url}
    result = CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.slow
def test_the_check_shows_what_was_bought_distilled_and_saved(pipeline, provider):
    provider.configure(respond=triage)
    pipeline.source = tickets(400)
    run = pipeline.run(output=Triage, **BOTH)
    check = run.check
    assert check["bought"] + check["distilled"] == 400
    assert check["bought"] + check["escalated"] == run.billed
    assert check["certified_agreement"] >= 0.95
    assert check["saved_usd"] > 0
    assert check["agreement_by_label"].startswith("| field | label | distilled | audited | agreed |")
    assert check["agreement_by_label"].count("| team |") == 3
    assert f"{check['distilled']} rows distilled" in run.evaluation.description
    assert run.plan["estimated_cost_low_usd"] <= check["cost_usd"] <= run.plan["estimated_cost_high_usd"]


@pytest.mark.slow
def test_each_time_partition_has_an_audit_of_its_own(both):
    for day, start in (("2024-01-01", 0), ("2024-01-02", 400)):
        with both.job() as whole:
            job = Job(whole.definition, whole.bound.provider, whole.store, day, partition=Partition(day))
            job.plan(tickets(400, start))
            job.send()
            with job.judge() as judgement:
                assert judgement.verdict.savings["certified_agreement"] >= 0.95
                assert judgement.verdict.savings["distilled"] > 150


def test_the_second_provider_may_be_a_resource_and_features_come_first(provider, sqlite_url):
    provider.configure(respond=lambda call: None if call.api == "embeddings" else triage(call))
    source = dg.asset(lambda: tickets(30), name="tickets")
    common = {"source": source, "key": "id", "model": "model", "buckets": 1}
    vectors = embedding_batch("vectors", text="{text}", **common)
    escalate = Escalate("spare", when=lambda answer: True, provider_key="dear")
    batch = llm_batch(
        "triage",
        prompt="{text}",
        output=Triage,
        escalate=escalate,
        distill=Distill(features=vectors),
        **common,
    )
    assert vectors.key in batch.assets[0].dependency_keys
    with SimulatedProvider() as other:
        resources = {
            "batch": BatchResource(store_url=sqlite_url),
            "llm": OpenAIProvider(base_url=provider.base_url),
            "dear": OpenAIProvider(base_url=other.base_url),
        }
        dg.materialize([source, *vectors.assets, *batch.assets], resources=resources, run_config=QUIET)
        assert other.stats.billed == 30


@pytest.mark.slow
def test_yaml_spells_both(provider, sqlite_url):
    provider.configure(respond=triage)
    with SimulatedProvider(respond=triage) as other:
        attributes = {
            "name": "triage",
            "source": "tickets",
            "key": "id",
            "prompt": "{text}",
            "model": "model",
            "buckets": 1,
            "output": {"team": {"enum": ["billing", "bugs", "other"]}},
            "provider": {"type": "openai", "base_url": provider.base_url},
            "store": {"url": sqlite_url},
            "distill": {"agreement": 0.9},
            "escalate": {
                "model": "spare",
                "when": {"team": ["other"]},
                "provider": {"type": "anthropic", "base_url": other.anthropic_base_url},
            },
        }
        definitions = LLMBatchComponent.resolve_from_yaml(yaml.safe_dump(attributes)).build_defs(None)
        assets = [dg.asset(lambda: tickets(400), name="tickets"), *definitions.assets]
        result = dg.materialize(assets, resources=definitions.resources, run_config=QUIET)
        models = result.asset_value("triage")["_model"].value_counts()
        assert models["spare"] == other.stats.billed > 0
        assert models["distilled"] > 150


@pytest.mark.slow
def test_labelled_rows_are_asked_of_the_model_and_corrections_win_over_labels(both):
    labelled = tickets(200, 1000).assign(truth=lambda rows: rows["text"].map(team_of))
    both.options["checks"] = [Accuracy(labelled, {"team": "truth"}, at_least=0.9)]
    table = both.run().table
    assert {int(call.prompt.split()[-1]) for call in both.provider.calls} >= set(labelled["id"])
    keys = table["id"][table["_model"] == "distilled"][:50]
    result = both.run(corrections=pd.DataFrame({"id": keys, "team": "bugs"}))
    assert (both.billed, result.verdict["mode"]) == (0, "all")
    assert set(result.table["_model"][keys]) == {"correction"}
    assert result.verdict["distilled"] == (result.table["_model"] == "distilled").sum()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--raw"], ["--latest"], ["--latest", "--raw"]], ids=str)
def test_export_gives_the_answers_that_count(both, tmp_path, flags):
    both.publish()
    both.publish(distill=None)
    both.source = tickets(800)
    both.publish(escalate=Escalate("spare", when={"team": "bugs"}))
    command(both, "export", "triage", tmp_path / "out.parquet", *flags)
    exported = pd.read_parquet(tmp_path / "out.parquet")
    assert list(exported["_model"]) == list(both.sink.table["_model"])
    assert set(exported["_model"]) == {"model", "spare", "distilled"}


@pytest.mark.slow
def test_prune_keeps_both_answers_and_the_labels_and_forget_takes_them(both):
    both.publish()
    table = both.sink.table
    with Store(both.store_url) as store:
        age_answers(store, 90 * 86_400)
        before = store.batch("triage").answers.count()
    command(both, "prune", "triage", "--yes")
    both.publish()
    assert both.billed == 0
    assert both.sink.table.equals(table)

    keys = [table["id"][table["_model"] == model].iloc[0] for model in ("spare", "distilled")]
    command(both, "forget", "triage", "--key", keys[0], "--key", keys[1])
    with Store(both.store_url) as store:
        assert store.batch("triage").answers.count() == before - 3
