import pytest
from pydantic import BaseModel

from perf_dagster.testing import Answer
from tests.support.pipeline import PRICES, number_of, tickets


class Label(BaseModel):
    label: str


def of_buckets(run):
    return [bucket["cost_usd"] for bucket in run.buckets.values()]


@pytest.mark.through_dagster
@pytest.mark.parametrize("anthropic", [False, True])
def test_rows_buckets_and_job_add_up_to_the_bill(pipeline, provider, bill, anthropic):
    pipeline.anthropic = anthropic
    provider.configure(
        respond=lambda call: Answer("yes", input_tokens=100, output_tokens=1 + number_of(call))
    )
    run = pipeline.run(max_output_tokens=50)
    assert list(pipeline.table["_cost_usd"]) == pytest.approx([(100 + 5 * (1 + n)) / 1e6 for n in range(20)])
    totals = [sum(of_buckets(run)), run.check["cost_usd"], run.check["total_cost_usd"]]
    assert totals == pytest.approx([bill()] * 3)


def test_a_later_job_costs_only_what_it_buys(pipeline, bill):
    pipeline.run()
    before = bill()
    pipeline.source = tickets(25)
    run = pipeline.run()
    assert run.check["cost_usd"] == pytest.approx(bill() - before)
    assert run.check["total_cost_usd"] == pytest.approx(bill())


@pytest.mark.through_dagster
def test_unusable_replies_are_paid_for_too(pipeline, provider, bill):
    provider.configure(respond=lambda call: "no" if number_of(call) + call.attempt <= 2 else None)
    run = pipeline.run(output=Label)
    assert (run.billed, run.check["quarantined"]) == (22, 1)
    totals = [sum(of_buckets(run)), run.check["cost_usd"], run.check["total_cost_usd"]]
    assert totals == pytest.approx([bill()] * 3)


@pytest.mark.through_dagster
def test_an_unknown_price_is_null_until_it_is_given(pipeline, bill):
    del pipeline.llm["prices"]
    run = pipeline.run()
    assert pipeline.table["_cost_usd"].isna().all()
    assert {
        run.plan["estimated_cost_usd"],
        run.check["cost_usd"],
        run.check["total_cost_usd"],
        *of_buckets(run),
    } == {None}
    pipeline.llm["prices"] = PRICES
    run = pipeline.run()
    assert run.sent == 0
    assert [run.check["total_cost_usd"], pipeline.table["_cost_usd"].sum()] == pytest.approx([bill()] * 2)


def test_an_answer_without_usage_is_kept_at_an_unknown_cost(pipeline, provider):
    provider.configure(usage=False)
    run = pipeline.run()
    assert (run.check["ok"], run.check["cost_usd"], run.check["total_cost_usd"]) == (20, None, None)
    assert pipeline.table[["_cost_usd", "_input_tokens"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("options", "way_out"),
    [({}, "max_output_tokens"), ({"model": "unpriced", "max_output_tokens": 9}, "prices=")],
)
def test_a_cap_that_cannot_be_kept_is_refused_before_spending(pipeline, options, way_out):
    run = pipeline.run(max_cost_usd=1, **options)
    assert way_out in run.error
    assert run.sent == 0


def test_a_job_stops_at_the_cap_and_the_next_goes_on(pipeline, provider, bill):
    pipeline.source = tickets(100)
    pipeline.options |= {"max_output_tokens": 100, "max_cost_usd": 0.03}
    provider.configure(respond=lambda _: Answer("yes", output_tokens=90))
    assert "max_cost_usd=0.03" in pipeline.run().error
    assert 0.9 * 0.03 < bill() <= 0.03
    assert pipeline.table is None
    assert pipeline.run().check["ok"] == provider.stats.billed == 100


@pytest.mark.parametrize("delivery", ["live", "batch_api"])
def test_the_cap_counts_a_reply_without_usage_at_its_most(pipeline, provider, delivery):
    provider.configure(usage=False)
    run = pipeline.run(max_output_tokens=1000, max_cost_usd=0.02, delivery=delivery)
    assert "max_cost_usd" in run.error
    assert run.billed == (3 if delivery == "live" else 6)


def test_a_cap_below_one_request_sends_nothing(pipeline):
    run = pipeline.run(max_output_tokens=1000, max_cost_usd=0.001)
    assert "raise the cap" in run.error
    assert run.sent == 0
