from datetime import timedelta

import pytest

from perf_dagster.assets.steps import watch
from perf_dagster.engine.sending.batch_api import submit
from perf_dagster.testing import Error, default_embedding
from perf_dagster.wire.batches.anthropic import AnthropicBatches
from perf_dagster.wire.batches.openai import OpenAIBatches
from tests.batch_api.steering import Steps, assert_each_row_bought_once, leave_out, release_at
from tests.support.pipeline import tickets


def progress_lines(pipeline, run):
    return [
        entry.user_message
        for entry in pipeline.instance.all_logs(run.result.run_id)
        if "rows done" in entry.user_message
    ]


def test_one_row_goes_live_and_the_rest_in_one_batch(either, provider, store_url):
    either.store_url = store_url
    steps = Steps(provider)
    assert either.run().sent == 1
    assert (provider.stats.batch_billed, provider.stats.batches_created) == (19, 1)
    assert steps["after_delete"] == (1 if either.anthropic else 2)
    assert either.run().billed == either.run(delivery="live").billed == 0
    assert_each_row_bought_once(either)


def test_responses(openai, provider):
    openai.llm["api"] = "responses"
    assert openai.run().success
    assert {call.api for call in provider.calls if call.batch} == {"responses"}
    assert_each_row_bought_once(openai)


@pytest.mark.slow
def test_embeddings(openai, provider):
    openai.source = tickets(3000)
    assert openai.run(text="{text}").success
    assert list(openai.table["embedding"][2999]) == pytest.approx(default_embedding("ticket 2999", 64))
    assert (provider.stats.billed, provider.stats.rebilled, provider.stats.files) == (3000, 0, 0)
    assert provider.stats.batch_billed > 2500


@pytest.mark.through_dagster
def test_collected_rows_cost_half_and_are_counted_everywhere(either):
    run = either.run()
    table = either.table
    full = (table["_input_tokens"] + 5 * table["_output_tokens"]) / 1e6
    assert sorted(table["_cost_usd"] / full) == pytest.approx([0.5] * 19 + [1])
    bill = table["_cost_usd"].sum()
    assert run.check["cost_usd"] == pytest.approx(bill)
    assert sum(bucket["cost_usd"] for bucket in run.buckets.values()) == pytest.approx(bill)
    assert sum(bucket["bought"] for bucket in run.buckets.values()) == 20
    last = progress_lines(either, run)[-1]
    assert "20 of 20 rows done" in last
    assert f"${bill:.3g} spent" in last


@pytest.mark.through_dagster
def test_the_job_that_collects_a_batch_reports_it(either, provider):
    leave_out(either)
    provider.configure(batch_hold=False)
    run = either.run()
    assert (run.plan["reused"], run.plan["in_flight"], run.plan["to_send"]) == (1, 19, 0)
    assert sum(bucket["bought"] for bucket in run.buckets.values()) == 19
    assert 0.8 * run.check["total_cost_usd"] < run.check["cost_usd"] < run.check["total_cost_usd"]


@pytest.mark.through_dagster
def test_progress_is_shown_while_waiting_and_the_wait_has_no_limit(either, provider, monkeypatch):
    monkeypatch.setattr(watch, "STATUS_EVERY_S", 0.05)
    monkeypatch.setattr(watch, "FIRST_REPORT_S", 0.05)
    provider.configure(batch_hold=True)
    Steps(provider, after_poll=release_at(provider, 15))
    run = either.run(wait_budget=timedelta(milliseconds=200))
    assert run.success
    assert any("waiting for provider batches: 1 out, 0 of 19" in line for line in progress_lines(either, run))


@pytest.mark.through_dagster
@pytest.mark.parametrize(("first", "second"), [("live", "batch_api"), ("batch_api", "live")])
def test_half_a_table_by_each_delivery(either, first, second):
    half = either.run(["plan", "buckets"], buckets=("000", "001"), delivery=first).billed
    assert 0 < half < 20
    assert either.run(delivery=second).billed == 20 - half
    assert_each_row_bought_once(either)


def test_a_live_run_waits_for_the_rows_that_are_out(either, provider):
    leave_out(either)
    either.source = tickets(25)
    Steps(provider, after_poll=release_at(provider, 2))
    assert either.run(delivery="live").sent == 5
    assert_each_row_bought_once(either)


def test_a_batch_of_an_earlier_prompt_is_still_collected(either, provider):
    leave_out(either)
    provider.configure(batch_hold=False)
    assert either.run(prompt="Sort {text}").success
    assert either.run().billed == 0


@pytest.mark.through_dagster
def test_two_workers(either):
    assert either.run(workers=2).success
    assert_each_row_bought_once(either)


def test_batches_are_split_by_count(either, provider, monkeypatch):
    monkeypatch.setattr(AnthropicBatches if either.anthropic else OpenAIBatches, "max_requests", 5)
    provider.configure(batch_max_requests=5)
    assert either.run().success
    assert provider.stats.batches_created == 4
    assert_each_row_bought_once(either)


def test_batches_are_split_by_bytes(either, provider, monkeypatch):
    monkeypatch.setattr(submit, "MAX_BATCH_BYTES", 1500)
    provider.configure(batch_max_bytes=1900)
    steps = Steps(provider)
    assert either.run().success
    assert steps["before_create"] == provider.stats.batches_created > 2
    assert steps["before_upload"] == steps["after_upload"]
    assert_each_row_bought_once(either)


def test_a_size_limit_is_learnt_and_a_row_above_it_fails_alone(either, provider):
    either.source.loc[7, "text"] = "long " * 1000
    provider.configure(batch_max_bytes=2500)
    run = either.run()
    assert (run.check["ok"], run.check["permanent"]) == (19, 1)
    assert either.failures[["id", "cause"]].values.tolist() == [[7, "request_too_large"]]
    assert provider.stats.files == 0


def test_the_live_trial_finds_a_bad_parameter(either, provider):
    either.source = tickets(200)
    provider.configure(respond=lambda _: Error(400, "Unsupported parameter: 'top_k'."))
    assert "top_k" in either.run().error
    assert (provider.stats.batches_created, provider.stats.billed, provider.stats.files) == (0, 0, 0)


def test_the_cost_cap_holds_and_the_next_jobs_go_on(either, provider):
    either.source = tickets(60)
    either.options |= {"max_output_tokens": 400, "max_cost_usd": 0.004}
    provider.configure(respond=lambda _: "word " * 300)
    billed = []
    while not (run := either.run()).success:
        assert "max_cost_usd" in run.error
        assert either.table is None
        billed.append(run.billed)
        either.options["max_cost_usd"] = 0.04
    spent = either.table["_cost_usd"]
    assert len(billed) == 2
    assert 0.9 * 0.04 < spent.max() + (billed[1] - 1) * spent.min() <= 0.04
    assert (provider.stats.billed, provider.stats.rebilled) == (60, 0)
