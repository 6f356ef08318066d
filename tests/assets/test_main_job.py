"""A stored answer is never bought again."""

import dagster as dg
import pandas as pd
import pytest

from perf_dagster import BatchResource, RetryBudget
from perf_dagster.testing import default_answer
from tests.support.pipeline import tickets


@pytest.mark.slow
def test_a_batch_publishes_its_rows_in_source_order(pipeline, store_url):
    pipeline.store_url = store_url
    pipeline.source = tickets(300).assign(customer=pd.array([None, 1, 2] * 100, "Int64"), unused=0)[::-1]
    run = pipeline.run(keep=["customer"])
    table = pipeline.table
    assert list(table) == [
        "id",
        "customer",
        "answer",
        "_model",
        "_input_tokens",
        "_output_tokens",
        "_cost_usd",
    ]
    assert table[["id", "customer"]].equals(pipeline.source[["id", "customer"]].reset_index(drop=True))
    assert table["answer"].tolist() == [default_answer(f"Classify ticket {id}") for id in table["id"]]
    assert (run.sent, run.evaluation.passed, len(pipeline.failures)) == (300, True, 0)
    assert run.materializations("report")
    assert pipeline.run(keep=["customer"]).sent == 0


@pytest.mark.slow
def test_there_are_256_buckets_by_default(pipeline):
    del pipeline.options["buckets"]
    run = pipeline.run(buckets=("000", "255"))
    assert sorted(run.buckets) == [f"{number:03d}" for number in range(256)]
    assert len(run.materializations("triage_buckets")) == 256
    assert sum(bucket["rows"] for bucket in run.buckets.values()) == 20


def test_a_shuffled_source_with_one_new_row_sends_one(pipeline):
    pipeline.run()
    pipeline.source = tickets(21).sample(frac=1, random_state=1)
    run = pipeline.run()
    assert (run.sent, run.plan["reused"], run.plan["new_rows"], run.check["new"]) == (1, 20, 1, 1)
    assert pipeline.table["id"].tolist() == pipeline.source["id"].tolist()


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p.options.update(buckets=7),
        lambda p: p.options.update(workers=3),
        lambda p: p.options.update(keep=True),
        lambda p: p.options.update(max_output_tokens=500),
        lambda p: p.options.update(prompt=lambda row: f"Classify {row['text']}"),
        lambda p: p.llm.update(api_key="new key", max_concurrency=3, timeout_s=5),
        lambda p: setattr(p, "source", p.source.astype({"id": float})),
        lambda p: setattr(p, "source", p.source.astype({"id": str})),
    ],
    ids=["buckets", "workers", "keep", "cap", "function", "provider", "float keys", "text keys"],
)
def test_what_does_not_change_the_request_buys_nothing(pipeline, change):
    pipeline.run()
    change(pipeline)
    run = pipeline.run()
    assert (run.sent, run.check["mode"], len(pipeline.table)) == (0, "all", 20)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [{"prompt": "Label {text}"}, {"model": "spare"}, {"system": "Be brief."}, {"params": {"seed": 1}}],
    ids=str,
)
def test_a_changed_request_is_bought_and_the_old_answers_stay(pipeline, change):
    first = pipeline.run()
    changed = pipeline.run(**change)
    assert (changed.sent, changed.plan["changed_definition"]) == (20, 20)
    versions = [run.materializations("triage")[0].tags["dagster/code_version"] for run in (first, changed)]
    assert versions[0] != versions[1]
    assert pipeline.run().sent == 0


@pytest.mark.slow
def test_an_edited_row_alone_is_bought(pipeline):
    pipeline.run()
    pipeline.source.loc[3, "text"] = "edited 3"
    run = pipeline.run()
    assert (run.sent, run.plan["changed_rows"]) == (1, 1)


@pytest.mark.slow
def test_rows_with_one_prompt_each_get_an_answer_with_or_without_a_key(pipeline):
    pipeline.source["text"] = "the same"
    assert pipeline.run().sent == 20
    assert pipeline.run(key=None).sent == 20
    assert pipeline.table["_key"].is_unique
    assert pipeline.run(key=None).sent == 0


def test_batch_id_keeps_the_answers_of_a_renamed_asset(pipeline):
    pipeline.run()
    assets, resources = pipeline.definitions(key_prefix="support", batch_id="triage")
    assert dg.materialize(assets, resources=resources, instance=pipeline.instance).success
    assert pipeline.provider.stats.requests == 20


def test_endpoint_id_keeps_the_answers_when_the_url_changes(pipeline, provider):
    pipeline.llm["endpoint_id"] = "ours"
    pipeline.run()
    pipeline.llm["base_url"] = provider.base_url.replace("/v1", "/moved/v1")
    assert pipeline.run().sent == 0


def test_a_few_buckets_show_their_answers_and_cost(pipeline):
    run = pipeline.run(["plan", "buckets"], buckets=("001", "001"))
    [bucket] = run.buckets.values()
    assert bucket["rows"] == bucket["bought"] == run.sent > 0
    assert bucket["cost_usd"] > 0
    assert bucket["answers"].count("\n") == 1 + run.sent


@pytest.mark.slow
def test_a_table_larger_than_memory_comes_back_whole_and_in_order(pipeline, monkeypatch):
    monkeypatch.setattr("perf_dagster.engine.spill.MEMORY_BYTES", 100_000)
    pipeline.source = tickets(21_000)[::-1]
    pipeline.source["text"] = "ticket " + (pipeline.source["id"] % 50).astype(str)
    assert pipeline.run(dedupe=True).sent == 50
    table = pipeline.table
    assert table["id"].tolist() == pipeline.source["id"].tolist()
    assert table["answer"].tolist() == [default_answer(f"Classify ticket {id % 50}") for id in table["id"]]


def test_users_own_assets_get_the_store_and_the_ledger(pipeline):
    done = []

    @dg.asset
    def own(batch: BatchResource) -> None:
        keys, ledger = batch.idempotency_store("emails"), batch.retry_ledger("tonight", RetryBudget())
        for key in ("a", "b"):
            if keys.begin(key).state == "fresh":
                ledger.record_first_attempt()
                done.append((key, ledger.snapshot().first_attempts))
                if len(done) == 2:
                    raise RuntimeError
                keys.complete(key, "sent")

    resources = {"batch": BatchResource(store_url=pipeline.store_url)}
    results = [dg.materialize([own], resources=resources, raise_on_error=False).success for _ in range(3)]
    assert (results, done) == ([False, True, True], [("a", 1), ("b", 2), ("b", 3)])
