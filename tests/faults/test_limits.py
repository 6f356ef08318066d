"""Rate limits over real HTTP. How much of a limit is used is the benchmark's to show."""

from datetime import timedelta

import pytest

from perf_dagster import RetryBudget
from perf_dagster.testing import Error
from tests.support.pipeline import number_of, tickets

NO_RETRIES = RetryBudget(max_retries=0)


@pytest.mark.parametrize("limit", [{"requests_per_minute": 12_000}, {"tokens_per_minute": 240_000}], ids=str)
# Finding an unstated limit can cost a round of calls, about 170, so that job must be long enough to bear it.
@pytest.mark.slow
@pytest.mark.parametrize(("headers", "rows", "most_throttled"), [(True, 1500, 0.01), (False, 4000, 0.05)])
def test_an_unconfigured_limit_is_learnt_and_no_row_is_lost(
    pipeline, provider, limit, headers, rows, most_throttled
):
    pipeline.source = tickets(rows)
    provider.configure(**limit, limit_headers=headers, latency_s=0.3)
    run = pipeline.run(retries=NO_RETRIES)
    assert (run.billed, run.check["mode"]) == (rows, "all")
    assert provider.stats.throttled <= most_throttled * run.sent


def test_a_configured_limit_is_never_met(pipeline, provider):
    pipeline.source, pipeline.llm["requests_per_minute"] = tickets(200), 6000
    provider.configure(requests_per_minute=6000, limit_headers=False, burst_s=0.5)
    assert pipeline.run().sent == 200


def test_a_known_rate_gets_the_slots_that_carry_it(pipeline, provider):
    pipeline.source, pipeline.llm["requests_per_minute"] = tickets(24), 6000
    provider.configure(latency_s=0.3)
    assert pipeline.run().sent == 24
    assert provider.stats.peak_in_flight > 8


def test_retry_after_pauses_every_row(pipeline, provider):
    pipeline.llm["max_concurrency"] = 1
    refusal = Error(429, headers={"retry-after": "1"})
    provider.configure(respond=lambda call: refusal if provider.stats.requests == 5 else None)
    assert pipeline.run().sent == 21
    refused, following = provider.calls[4:6]
    assert following.at - refused.at >= 0.99


def test_a_retry_after_beyond_the_wait_budget_stops_the_run(pipeline, provider):
    provider.configure(respond=lambda call: Error(429, headers={"retry-after": "3600"}))
    run = pipeline.run(wait_budget=timedelta(seconds=1))
    assert "rate_limited" in run.error
    assert run.sent <= 4


@pytest.mark.slow
def test_a_server_that_queues_in_silence_gets_no_timeout_storm(pipeline, provider):
    pipeline.source, pipeline.llm["timeout_s"] = tickets(300), 1.5
    provider.configure(slots=1, latency_s=0.03)
    run = pipeline.run(retries=NO_RETRIES)
    assert (run.sent, run.check["mode"]) == (300, "all")


@pytest.mark.parametrize(("requested", "failed"), [(500, 0), (200_000, 1)])
def test_only_a_request_above_the_quoted_limit_fails_its_row(pipeline, provider, requested, failed):
    message = f"Request too large for model on tokens per min (TPM): Limit 100000, Requested {requested}."
    refusal = Error(429, message, code="rate_limit_exceeded")
    provider.configure(respond=lambda call: refusal if (number_of(call), call.attempt) == (3, 1) else None)
    assert pipeline.run().check["permanent"] == failed


@pytest.mark.parametrize("configured", [True, False])
def test_a_row_above_the_whole_token_limit_fails_with_the_cause(pipeline, provider, configured):
    pipeline.source.loc[3, "text"] = "word " * 100_000
    provider.configure(tokens_per_minute=60_000)
    if configured:
        pipeline.llm["tokens_per_minute"] = 60_000
    assert pipeline.run().check["ok"] == 19
    assert pipeline.failures[["id", "cause"]].values.tolist() == [[3, "request_too_large"]]
