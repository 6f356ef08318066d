"""Production and staging share a store and a batch's name."""

import json

import pytest

from perf_dagster import BatchResource, OpenAIProvider
from tests.support.pipeline import tickets


@pytest.fixture
def export(cli, tmp_path):
    def rows(*options):
        cli("export", "triage", tmp_path / "out.jsonl", *options)
        return len((tmp_path / "out.jsonl").read_text().splitlines())

    return rows


@pytest.mark.slow
@pytest.mark.through_dagster
def test_the_user_chooses_and_nothing_of_either_is_pruned(cli, export, pipeline, elsewhere, tmp_path):
    with elsewhere("production"):
        production = pipeline.run().plan["deployment"]
    assert f"Deployment: {production}" in cli("failures", "triage")
    pipeline.source = tickets(5, start=100)
    with elsewhere("staging"):
        pipeline.run()

    for command in (["export", "triage", tmp_path / "out.csv"], ["failures", "triage"]):
        assert f"--deployment one of: {production} (20 rows, planned" in cli(*command, fails=True)
    assert "No deployment named 'prod'" in cli("failures", "triage", "--deployment", "prod", fails=True)
    assert (export("--deployment", production), export("--deployment", "staging")) == (20, 5)
    assert f"Newest plan of {production}: 20 rows, 20 answered; published" in cli("status")
    assert [plan["rows"] for plan in json.loads(cli("status", "--json"))[0]["plans"]] == [20, 5]
    assert "Nothing to prune" in cli("prune", "triage", "--older-than", "0", "--yes")


@pytest.mark.through_dagster
def test_a_run_in_a_notebook_is_never_taken_for_the_pipeline(export, pipeline, provider):
    pipeline.definitions()
    llm, store = OpenAIProvider(base_url=provider.base_url), BatchResource(store_url=pipeline.store_url)
    pipeline.batch.run(tickets(3), llm=llm, store=store)
    assert export("--latest") == 3
    pipeline.run()
    pipeline.batch.run(tickets(4), llm=llm, store=store)
    assert (export(), export("--latest"), export("--latest", "--deployment", "run")) == (20, 20, 4)
