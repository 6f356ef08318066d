"""A provider that is down, refusing or failing, counted at the simulated provider."""

import threading
from datetime import timedelta

import pytest
from pydantic import BaseModel

from perf_dagster import CommitPolicy, RetryBudget
from perf_dagster.testing import Drop, Error, Hang
from tests.support.pipeline import number_of, tickets


def fails_for(provider, seconds, *, after, down):
    """Take the provider down once it has billed some rows, and bring it back later."""

    def script():
        provider.wait_until(lambda stats: stats.billed >= after)
        provider.go_down() if down == "refuses connections" else provider.configure(outage=True)
        threading.Event().wait(seconds)
        provider.come_back() if down == "refuses connections" else provider.configure(outage=False)

    thread = threading.Thread(target=script)
    thread.start()
    return thread


@pytest.mark.slow
def test_a_provider_that_is_down_gets_few_requests_and_the_stop_names_the_cause(pipeline, provider):
    pipeline.source = tickets(100_000)
    provider.configure(outage=True)
    run = pipeline.run(wait_budget=timedelta(seconds=5))
    assert run.sent < 200
    assert "wait_budget" in run.error
    assert "503" in run.error
    assert pipeline.run("gate").check["pending"] == 100_000


def test_no_server_at_all_stops_the_run_and_blames_no_row(pipeline, provider):
    provider.go_down()
    assert "connection" in pipeline.run(wait_budget=timedelta(seconds=1)).error
    assert pipeline.run("gate").check["pending"] == 20


@pytest.mark.slow
@pytest.mark.parametrize("down", ["answers 503", "refuses connections"])
@pytest.mark.parametrize(("seconds", "after"), [(0.5, 300), (3, 300), (3, 0)])
def test_an_outage_shorter_than_the_wait_budget_fails_no_row(pipeline, provider, down, seconds, after):
    pipeline.source = tickets(1500)
    provider.configure(latency_s=0.05, latency_sigma=0.5)
    pipeline.run("plan")
    script = fails_for(provider, seconds, after=after, down=down)
    run = pipeline.run(["buckets", "gate"], retries=RetryBudget(max_retries=0))
    script.join()
    assert run.check["mode"] == "all", run.check


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"api_key": "right"}, "bad_key"),
        ({"models": {"other"}}, "unknown_model"),
        ({"out_of_credit": True}, "no_credit"),
    ],
)
def test_a_fault_of_the_account_stops_at_once_and_blames_no_row(pipeline, provider, settings, cause):
    pipeline.source = tickets(5000)
    provider.configure(**settings)
    run = pipeline.run()
    assert 0 < run.sent <= 32
    assert cause in run.error
    check = pipeline.run("gate").check
    assert (check["pending"], check["permanent"], check["retryable"]) == (5000, 0, 0)


def test_a_parameter_that_every_row_is_refused_for_stops_early_and_blames_no_row(pipeline, provider):
    pipeline.source = tickets(5000)
    provider.configure(respond=lambda call: Error(400, "Unknown parameter: 'temprature'"))
    run = pipeline.run(params={"temprature": 0})
    assert run.sent <= 32
    assert "temprature" in run.error
    assert pipeline.run("gate", params={"temprature": 0}).check["pending"] == 5000


class Label(BaseModel):
    label: str


def test_a_bad_prompt_bills_at_most_a_hundred_rows_and_the_concurrency_limit(pipeline, provider):
    pipeline.source, pipeline.llm["max_concurrency"] = tickets(5000), 32
    provider.configure(respond=lambda call: "I would rather chat.", latency_s=0.01)
    run = pipeline.run(output=Label)
    assert 100 <= run.billed <= 132
    assert "Stopped early" in run.error
    assert "Row '" in run.error


def test_a_high_failure_rate_that_the_policy_allows_does_not_stop_the_job(pipeline, provider):
    pipeline.source = tickets(400)
    provider.configure(respond=lambda call: "chat" if number_of(call) % 10 < 6 else {"label": "a"})
    assert pipeline.run(output=Label, commit=CommitPolicy(0.9)).check["mode"] == "partial"


@pytest.mark.slow
def test_rows_that_were_rejected_before_never_stop_the_next_job(pipeline, provider):
    pipeline.source = tickets(1000)
    provider.configure(respond=lambda call: Error(400, "no") if number_of(call) % 4 == 0 else None)
    assert pipeline.run().check["permanent"] == 250
    again = pipeline.run()
    assert (again.sent, again.billed, again.check["permanent"]) == (250, 0, 250)


@pytest.mark.slow
def test_thirty_percent_failing_uses_the_whole_pool_and_no_more(pipeline, provider):
    pipeline.source = tickets(2000)
    provider.configure(failure_rate=0.3, latency_s=0.02)
    run = pipeline.run()
    assert run.sent == 2000 + 400
    assert run.check["retryable"] == 2000 - run.billed > 0


@pytest.mark.slow
def test_an_early_failure_waits_for_the_pool_to_grow(pipeline, provider):
    pipeline.source, pipeline.llm["max_concurrency"] = tickets(300), 1
    provider.configure(
        respond=lambda call: Error(500) if provider.stats.requests in (2, 3) else None, latency_s=0.005
    )
    run = pipeline.run(retries=RetryBudget(max_retry_ratio=0.007, min_retries=0))
    assert (run.sent, run.check["mode"]) == (302, "all")


@pytest.mark.parametrize("status", [500, 503])
def test_rows_that_always_fail_are_no_outage(pipeline, provider, status):
    pipeline.source = tickets(200)
    provider.configure(respond=lambda call: Error(status) if number_of(call) % 8 == 0 else None)
    for _ in range(2):  # the second job has only those rows
        assert pipeline.run().check["retryable"] == 25
    provider.configure(respond=None)
    repaired = pipeline.run()
    assert (repaired.sent, repaired.check["mode"]) == (25, "all")


def test_a_row_gets_no_more_than_its_attempts(pipeline, provider):
    provider.configure(respond=lambda call: Error(500) if number_of(call) == 3 else None)
    assert pipeline.run(retries=RetryBudget(max_attempts=3)).sent == 22
    assert pipeline.failures[["id", "outcome", "attempts"]].values.tolist() == [[3, "retryable", 3]]


@pytest.mark.parametrize("max_concurrency", [1, 4])
def test_a_row_that_alone_is_always_throttled_blocks_no_other_and_ends_retryable(
    pipeline, provider, max_concurrency
):
    # It must be an early row: 429s after the last answer could as well be the provider's.
    def throttle_the_first_row(call):
        return Error(429) if call.prompt == provider.calls[0].prompt else None

    pipeline.llm["max_concurrency"] = max_concurrency
    provider.configure(respond=throttle_the_first_row, latency_s=0.02)
    run = pipeline.run(wait_budget=timedelta(seconds=2))
    assert (run.check["ok"], run.check["retryable"]) == (19, 1)


def test_throttling_costs_no_retry_and_no_attempt(pipeline, provider):
    provider.configure(respond=lambda call: Error(429) if call.attempt <= 2 and number_of(call) < 5 else None)
    run = pipeline.run(retries=RetryBudget(max_retries=0, max_attempts=1))
    assert (run.sent, run.check["mode"]) == (30, "all")


@pytest.mark.parametrize("fault", [Hang(), Hang(trickle_s=0.05), Drop()], ids=repr)
def test_a_call_that_never_ends_draws_on_the_pool(pipeline, provider, fault):
    pipeline.llm["timeout_s"] = 0.5
    provider.configure(respond=lambda call: fault if number_of(call) == 3 else None)
    run = pipeline.run(retries=RetryBudget(max_retries=1))
    assert (run.sent, run.check["retryable"]) == (21, 1)


def test_a_server_that_bills_and_drops_every_call_is_not_paid_again_and_again(pipeline, provider):
    pipeline.source = tickets(3)
    provider.configure(respond=lambda call: Drop())
    run = pipeline.run(retries=RetryBudget(max_retries=0))
    assert run.billed <= 6
    assert run.check["retryable"] == 3


def test_a_long_outage_degrades_to_the_fallback_and_its_answers_are_kept(pipeline, provider):
    pipeline.source = tickets(300)
    pipeline.options |= {"fallback_model": "spare", "wait_budget": timedelta(seconds=2)}
    provider.configure(respond=lambda call: Error(503) if call.model == "model" else None)
    assert pipeline.run().billed == 300
    assert set(pipeline.table["_model"]) == {"spare"}
    provider.configure(respond=None)
    assert pipeline.run().sent == 0
    assert pipeline.run(config={"redo": [7]}).sent == 1
    assert pipeline.table.set_index("id")["_model"][7] == "model"


@pytest.mark.slow
def test_the_primary_takes_over_again_when_it_is_back(pipeline, provider):
    pipeline.source, pipeline.llm["max_concurrency"] = tickets(600), 4

    def respond(call):
        return Error(503) if call.model == "model" and provider.stats.billed < 20 else None

    provider.configure(respond=respond, latency_s=0.03)
    pipeline.run(fallback_model="spare", wait_budget=timedelta(seconds=2))
    models = pipeline.table["_model"].value_counts()
    assert models["model"] > models["spare"] >= 20


def test_the_run_stops_when_the_fallback_is_down_too(pipeline, provider):
    provider.configure(outage=True)
    assert "wait_budget" in pipeline.run(fallback_model="spare", wait_budget=timedelta(seconds=2)).error
    assert {call.model for call in provider.calls} == {"model", "spare"}


def test_a_slow_provider_that_works_sheds_nothing(pipeline, provider):
    pipeline.source = tickets(8)
    provider.configure(latency_s=1.5)
    pipeline.run(fallback_model="spare", wait_budget=timedelta(seconds=0.5))
    assert pipeline.table["_model"].tolist() == ["model"] * 8
