"""A status is only a first guess at whose fault a failure is. What the other rows get decides."""

import uuid
from datetime import timedelta

import pytest

from perf_dagster import CommitPolicy, RetryBudget
from perf_dagster.testing import Drop, Error
from tests.support.pipeline import number_of, tickets

NO_RETRIES = RetryBudget(max_retries=0)


@pytest.fixture
def pipeline(pipeline):
    pipeline.source = tickets(200)
    pipeline.options["commit"] = CommitPolicy(max_failure_rate=0.2)
    return pipeline


def assert_blames_no_row(pipeline, pending):
    check = pipeline.run("gate").check
    assert (check["pending"], check["retryable"]) == (pending, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "options"),
    [
        (403, {}),
        (404, {}),
        (403, {"delivery": "batch_api"}),
        (403, {"text": "{text}"}),
        (403, {"workers": 2}),
    ],
    ids=str,
)
def test_a_row_that_alone_is_refused_fails_alone_in_every_run(pipeline, provider, status, options):
    provider.configure(respond=lambda call: Error(status, "Blocked.") if number_of(call) == 77 else None)
    for billed in (199, 0):
        run = pipeline.run(**options)
        assert (run.billed, run.check["mode"], len(pipeline.table)) == (billed, "partial", 199)
        assert pipeline.failures[["id", "outcome"]].values.tolist() == [[77, "permanent"]]


@pytest.mark.slow
def test_many_rows_that_a_firewall_refuses_do_not_stop_a_later_night_but_a_bad_key_does(pipeline, provider):
    provider.configure(respond=lambda call: Error(403) if number_of(call) % 6 == 0 else None)
    assert [pipeline.run().check["permanent"] for _ in range(2)] == [34, 34]
    provider.configure(api_key="right")
    run = pipeline.run()
    assert "bad_key" in run.error
    assert run.sent <= 32


@pytest.mark.slow
@pytest.mark.parametrize("status", [403, 429, 500])
def test_a_new_row_that_is_the_only_one_to_send_fails_alone(pipeline, provider, status):
    pipeline.run()
    pipeline.source = tickets(201)
    provider.configure(respond=lambda _: Error(status))
    assert pipeline.run(wait_budget=timedelta(milliseconds=300)).check["mode"] == "partial"
    assert list(pipeline.failures["id"]) == [200]


@pytest.mark.parametrize(("status", "new_rows"), [(401, 1), (403, 5)])
def test_a_key_that_stops_working_blames_none_of_a_nights_few_rows(pipeline, provider, status, new_rows):
    pipeline.run()
    pipeline.source = tickets(200 + new_rows)
    provider.configure(respond=lambda _: Error(status))
    assert "No row is marked as failed" in pipeline.run().error
    assert_blames_no_row(pipeline, new_rows)


@pytest.mark.parametrize("status", [400, 401])
def test_an_account_that_fails_in_the_middle_of_a_job_blames_no_row(pipeline, provider, status):
    pipeline.source = tickets(1000)
    provider.configure(respond=lambda _: Error(status) if provider.stats.billed >= 300 else None)
    assert "No row is marked as failed" in pipeline.run().error
    assert_blames_no_row(pipeline, 700)


@pytest.mark.slow
@pytest.mark.parametrize("status", [498, 499])
def test_a_server_out_of_capacity_is_asked_again(pipeline, provider, status):
    refusal = Error(status, code="capacity_exceeded")
    provider.configure(respond=lambda call: refusal if call.attempt == 1 and number_of(call) < 5 else None)
    assert pipeline.run().check["mode"] == "all"


@pytest.mark.parametrize("refused", [range(1, 3), range(50, 60)], ids=["first", "later"])
def test_no_quota_is_a_throttle_while_other_calls_succeed(pipeline, provider, refused):
    refusal = Error(429, "You exceeded your current quota.", code="insufficient_quota")
    provider.configure(respond=lambda _: refusal if provider.stats.requests in refused else None)
    run = pipeline.run(retries=NO_RETRIES)
    assert (run.sent, run.check["mode"]) == (200 + len(refused), "all")


def test_the_same_400_with_a_request_id_in_each_stops_at_16(pipeline, provider):
    provider.configure(respond=lambda _: Error(400, f"Unknown parameter. Request id: {uuid.uuid4()}"))
    run = pipeline.run()
    assert "Unknown parameter" in run.error
    assert run.sent == 16
    assert_blames_no_row(pipeline, 200)


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize("most", [10, 32])
def test_the_size_of_an_embeddings_request_is_learnt_once(pipeline, provider, most, status):
    pipeline.source = tickets(3000)
    provider.configure(respond=lambda call: Error(status) if len(call.body["input"]) > most else None)
    run = pipeline.run(text="{text}", retries=NO_RETRIES)
    assert (run.billed, run.check["mode"]) == (3000, "all")
    assert provider.stats.failed <= 12
    assert run.sent <= 3000 / most + 60


@pytest.mark.parametrize("failure", [Drop(), Error(429), Error(529), Error(500)], ids=str)
def test_one_text_does_not_block_a_nights_only_embeddings_request(pipeline, provider, failure):
    pipeline.source = tickets(5)
    pipeline.run(text="{text}")
    pipeline.source = tickets(25)
    provider.configure(respond=lambda call: failure if number_of(call) == 17 else None)
    run = pipeline.run(text="{text}", wait_budget=timedelta(seconds=3))
    assert run.check["mode"] == "partial"
    assert list(pipeline.failures["id"]) == [17]


def test_a_server_that_drops_large_embeddings_requests_gets_smaller_ones(pipeline, provider):
    pipeline.source = tickets(300)
    provider.configure(respond=lambda call: Drop() if len(call.body["input"]) > 10 else None)
    assert pipeline.run(text="{text}").check["ok"] == 300


def test_a_deployment_that_takes_only_batches_skips_the_live_trial(pipeline, provider):
    refusal = Error(
        400, "The chatCompletion operation does not work with the model.", "OperationNotSupported"
    )
    provider.configure(respond=lambda call: None if call.batch else refusal)
    assert 'delivery="batch_api"' in pipeline.run().error
    run = pipeline.run(delivery="batch_api")
    assert (run.sent, run.check["mode"], provider.stats.batch_billed) == (1, "all", 200)
