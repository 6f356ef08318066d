"""While sending, no paid answer is lost, nothing is bought again unasked, and every bill is counted."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import dagster as dg
import pytest
from pydantic import BaseModel, field_validator

from perf_dagster import BatchResource, OpenAIProvider, llm_batch
from perf_dagster.testing import Answer, Drop, Error, Raw
from tests.support.pipeline import PRICES, QUIET, number_of, tickets, values

DAY = timedelta(days=1)
DELIVERIES = pytest.mark.parametrize("delivery", ["live", "batch_api"])


class Label(BaseModel):
    label: str


class Picky(Label):
    @field_validator("label")
    @classmethod
    def known(cls, label):
        raise ValueError("unknown label")


def two_days_pass(pipeline):
    with closing(sqlite3.connect(pipeline.store_url.removeprefix("sqlite:///"))) as store, store:
        store.execute("UPDATE perf_dagster_answers SET bought_at = bought_at - 172800")


def bill(provider):
    return (provider.stats.input_tokens + 5 * provider.stats.output_tokens) / 1e6


@pytest.mark.slow
@DELIVERIES
def test_an_hour_of_empty_replies_stops_a_renewal_early_and_loses_no_answer(pipeline, provider, delivery):
    pipeline.source, pipeline.llm["max_concurrency"] = tickets(600), 32
    pipeline.run()
    good = pipeline.table
    two_days_pass(pipeline)
    provider.configure(respond=lambda _: "")
    run = pipeline.run(window=DAY, delivery=delivery)
    assert "Stopped early" in run.error
    assert run.billed <= 132
    plain = pipeline.run()
    assert (plain.sent, plain.check["mode"]) == (0, "all")
    assert pipeline.table.equals(good)
    provider.configure(respond=lambda _: "renewed")
    assert pipeline.run(window=DAY).billed == 600
    assert set(pipeline.table["answer"]) == {"renewed"}


@pytest.mark.slow
@DELIVERIES
def test_an_unusable_redo_is_shown_and_the_old_answer_stays(pipeline, provider, delivery):
    pipeline.options["output"] = Label
    pipeline.run()
    good = pipeline.table
    provider.configure(respond=lambda _: "not JSON")
    assert pipeline.run(config={"redo": [3, 4]}, delivery=delivery).billed == 4
    shown = pipeline.failures[["id", "outcome", "raw_reply"]].values.tolist()
    assert shown == [[3, "quarantined", "not JSON"], [4, "quarantined", "not JSON"]]
    plain = pipeline.run()
    assert (plain.sent, plain.check["mode"]) == (0, "all")
    assert pipeline.table.equals(good)


@pytest.mark.slow
@pytest.mark.parametrize("renewal", ["", "not JSON"])
def test_a_reply_that_a_fixed_validator_accepts_is_kept_too(pipeline, provider, renewal):
    pipeline.source = tickets(3)
    provider.configure(respond=lambda _: {"label": "a"})
    assert pipeline.run(output=Picky).check["quarantined"] == 3
    provider.configure(respond=lambda _: renewal)
    pipeline.run(output=Label, config={"redo": [1]})
    run = pipeline.run(output=Label)
    assert (run.sent, run.check["ok"]) == (0, 3)


def test_an_empty_reply_does_not_replace_one_that_a_validator_may_yet_accept(pipeline, provider):
    pipeline.source = tickets(3)
    provider.configure(respond=lambda call: {"label": "a"} if call.attempt == 1 else "")
    assert pipeline.run(output=Picky).billed == 6
    run = pipeline.run(output=Label)
    assert (run.sent, run.check["ok"]) == (0, 3)


@pytest.mark.slow
def test_a_renewal_that_is_cut_off_is_not_bought_every_night(pipeline, provider):
    pipeline.options |= {"window": DAY, "max_output_tokens": 20}
    provider.configure(
        respond=lambda call: "word " * (30 if number_of(call) == 3 and call.attempt > 1 else 1)
    )
    pipeline.run()
    two_days_pass(pipeline)
    assert pipeline.run().billed == 20
    night = pipeline.run()
    assert (night.plan["to_send"], night.billed, list(pipeline.failures["cause"])) == (0, 0, ["cut_off"])
    assert pipeline.run(window=None).check["ok"] == 20
    assert pipeline.run(config={"retry_quarantined": True}).billed == 1
    raised = pipeline.run(max_output_tokens=100)
    assert (raised.billed, raised.check["ok"]) == (1, 20)


@pytest.mark.slow
def test_rows_that_were_unusable_before_do_not_stop_their_repair(pipeline, provider):
    pipeline.source = tickets(1200)
    refusal = Answer("No.", finish="refusal")
    provider.configure(respond=lambda call: refusal if number_of(call) % 4 == 0 else None)
    pipeline.run()
    run = pipeline.run(config={"retry_quarantined": True})
    assert (run.billed, run.check["quarantined"]) == (300, 300)


def leave_a_batch_out(pipeline, provider):
    pipeline.options["delivery"] = "batch_api"
    provider.configure(
        batch_hold=True, on_batch_step=lambda step: Error(500) if step == "before_poll" else None
    )
    assert "wait_budget" in pipeline.run(wait_budget=timedelta(milliseconds=1)).error


@pytest.mark.parametrize("failing", ["before_poll", "before_download"])
def test_forget_spares_a_healthy_batch_whose_call_gets_one_500(pipeline, provider, failing):
    leave_a_batch_out(pipeline, provider)
    errors = [Error(500)]
    provider.configure(
        batch_hold=False, on_batch_step=lambda step: errors.pop() if errors and step == failing else None
    )
    assert pipeline.run(config={"forget_provider_batches": True}).check["ok"] == 20
    assert (errors, provider.stats.rebilled) == ([], 0)


def test_forget_gives_up_a_batch_that_fails_for_the_whole_wait_budget(pipeline, provider):
    leave_a_batch_out(pipeline, provider)
    run = pipeline.run(
        config={"forget_provider_batches": True}, delivery="live", wait_budget=timedelta(milliseconds=100)
    )
    assert (run.sent, run.check["ok"]) == (19, 20)


@DELIVERIES
def test_the_cap_holds_when_reasoning_is_billed_outside_the_output_cap(pipeline, provider, delivery):
    pipeline.source = tickets(1000)
    reply = {
        "choices": [{"message": {"content": "yes"}}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 4000},
    }
    provider.configure(respond=lambda _: Raw(200, reply), latency_s=0.05)
    run = pipeline.run(max_output_tokens=50, max_cost_usd=5, delivery=delivery)
    assert "max_cost_usd" in run.error
    live = provider.stats.billed - provider.stats.batch_billed
    assert 4.5 < 0.02 * live + 0.01 * provider.stats.batch_billed <= 5


BROKEN_OFF = {
    "choices": [{"message": {"content": "Half"}, "finish_reason": "error"}],
    "usage": {"prompt_tokens": 1000, "completion_tokens": 200},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mishap", "cost"), [(Drop(), None), (Raw(200, BROKEN_OFF), 0.002)], ids=["drop", "error"]
)
def test_a_row_that_is_billed_for_nothing_is_counted_and_later_tried_once(pipeline, provider, mishap, cost):
    provider.configure(respond=lambda call: mishap if number_of(call) == 3 else None)
    first = pipeline.run()
    assert first.billed == 19 + 4
    assert first.check["cost_usd"] == (cost and pytest.approx(first.check["total_cost_usd"] + 4 * cost))
    for _ in range(2):
        night = pipeline.run()
        assert (night.billed, night.check["cost_usd"], night.check["retryable"]) == (1, cost, 1)
    provider.configure(respond=None)
    assert pipeline.run().check["mode"] == "all"


@pytest.mark.slow
def test_each_day_of_a_backfill_reports_its_own_rows_and_cost(provider, sqlite_url, tmp_path):
    days = dg.DailyPartitionsDefinition("2025-01-01")

    @dg.asset(partitions_def=days)
    def source(context):
        return tickets(10, start=10 * int(context.partition_key[-1]))

    batch = llm_batch(
        "triage",
        source=source,
        partitions_def=days,
        key="id",
        prompt="Classify {text}",
        model="model",
        buckets=2,
    )
    resources = {
        "batch": BatchResource(store_url=sqlite_url),
        "llm": OpenAIProvider(base_url=provider.base_url, prices=PRICES),
        "io_manager": dg.FilesystemIOManager(base_dir=str(tmp_path)),
    }

    def run(*selection, tags=(), day=None):
        tags = {"dagster/backfill": "one", **dict(tags)}
        options = {"resources": resources, "run_config": QUIET, "tags": tags, "partition_key": day}
        return dg.materialize([source, *batch.assets], selection=selection, **options)

    bought, bucket_costs, check_costs = [], [], []
    for day in (f"2025-01-0{number}" for number in range(1, 6)):
        run("source", "triage_plan", day=day)
        ends = {
            "dagster/asset_partition_range_start": f"000|{day}",
            "dagster/asset_partition_range_end": f"001|{day}",
        }
        events = run("triage_buckets", tags=ends).get_asset_materialization_events()
        buckets = [values(event.materialization.metadata) for event in events]
        bought.append(sum(bucket["bought"] for bucket in buckets))
        bucket_costs += [bucket["cost_usd"] for bucket in buckets]
        [check] = run("triage", "triage_failures", day=day).get_asset_check_evaluations()
        check_costs.append(values(check.metadata)["cost_usd"])
    assert bought == [10] * 5
    assert [sum(bucket_costs), sum(check_costs)] == pytest.approx([bill(provider)] * 2, rel=1e-3)
