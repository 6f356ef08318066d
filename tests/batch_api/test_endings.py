"""Batches that do not simply complete."""

from datetime import timedelta

import pytest
from pydantic import BaseModel

from perf_dagster import RetryBudget
from perf_dagster.testing import Drop, Error, Raw
from tests.batch_api.steering import Steps, assert_each_row_bought_once, leave_out, once, release_at
from tests.support.pipeline import number_of, tickets

CANCEL = {"cancel_provider_batches": True}
NO_RETRIES = RetryBudget(max_retries=0)


class Label(BaseModel):
    label: str


@pytest.mark.through_dagster
def test_the_rest_of_an_expired_batch_is_sent_again(either, provider, store_url):
    either.store_url = store_url
    provider.configure(batch_fate="expire")
    Steps(provider, after_create=lambda _: provider.configure(batch_fate="complete"))
    run = either.run()
    assert provider.stats.batches_created == 2
    assert sum(bucket["failed"] for bucket in run.buckets.values()) == 0
    assert_each_row_bought_once(either)


@pytest.mark.slow
@pytest.mark.through_dagster
def test_retries_come_from_the_one_pool(either, provider):
    either.source = tickets(100)
    provider.configure(respond=lambda call: Error(500) if call.batch and call.attempt == 1 else None)
    run = either.run()
    assert len(provider.calls) == 100 + 20
    assert (run.check["mode"], run.check["ok"], run.check["retryable"]) == ("hold", 21, 79)
    assert sum(bucket["failed"] for bucket in run.buckets.values()) == 79
    assert either.run().billed == 79
    assert_each_row_bought_once(either)


def test_a_batch_that_expired_unattended_costs_the_next_job_no_retries(either, provider):
    leave_out(either)
    provider.configure(batch_hold=False, batch_fate="expire")
    Steps(provider, after_poll=lambda _: provider.configure(batch_fate="complete"))
    assert either.run(retries=NO_RETRIES).success
    assert provider.stats.batches_created == 2
    assert_each_row_bought_once(either)


def test_a_partly_failed_batch(either, provider):
    def respond(call):
        first_time = {3: Error(500), 4: Drop()} if call.attempt == 1 else {}
        return {5: Error(400, "prompt is too long"), 6: Error(500), **first_time}.get(number_of(call))

    provider.configure(respond=lambda call: respond(call) if call.batch else None)
    assert either.run().check["ok"] == 18
    failures = either.failures[["id", "outcome", "attempts"]].values.tolist()
    assert failures == [[5, "permanent", 1], [6, "retryable", 4]]


def test_every_row_has_its_own_error(either, provider):
    provider.configure(respond=lambda call: Error(400, f"No to {number_of(call)}.") if call.batch else None)
    run = either.run()
    assert (run.check["mode"], run.check["permanent"], provider.stats.batches_created) == ("hold", 19, 1)
    assert all(f"No to {row.id}." in row.message for row in either.failures.itertuples())


def test_a_rejected_batch_bills_nothing_and_is_not_repeated(either, provider):
    provider.configure(batch_fate="reject")
    run = either.run()
    assert "set to reject" in (either.failures["message"][0] if either.anthropic else run.error)
    assert (provider.stats.batches_created, provider.stats.files) == (1, 0)
    provider.configure(batch_fate="complete")
    either.run()
    assert_each_row_bought_once(either)


@pytest.mark.parametrize("step", ["before_create", "after_create"])
def test_an_account_that_runs_out_stops_the_job(either, provider, step):
    provider.configure(batch_hold=True)
    Steps(provider, **{step: lambda _: provider.configure(out_of_credit=True, batch_hold=False)})
    assert "no_credit" in either.run().error
    assert provider.stats.files == 0
    provider.configure(out_of_credit=False, on_batch_step=None)
    either.run()
    assert_each_row_bought_once(either)


@pytest.mark.slow
@pytest.mark.through_dagster
@pytest.mark.parametrize("adopted", [False, True])
def test_an_invalid_reply_is_asked_once_more(either, provider, adopted):
    def respond(call):
        invalid = number_of(call) == 1 or (number_of(call) == 2 and call.attempt == 1)
        return "not JSON" if invalid else None

    provider.configure(respond=respond)
    if adopted:
        leave_out(either, output=Label)
        provider.configure(batch_hold=False)
    run = either.run(output=Label)
    assert (run.check["ok"], run.check["quarantined"], provider.stats.billed) == (19, 1, 22)
    assert sum(bucket["failed"] for bucket in run.buckets.values()) == 1
    assert either.run(output=Label).billed == 0


def test_a_bad_prompt_is_tried_on_100_rows_only(either, provider):
    either.source = tickets(500)
    provider.configure(respond=lambda _: "not JSON")
    assert "Stopped early" in either.run(output=Label).error
    assert (provider.stats.billed, provider.stats.batches_created) == (101, 1)


def test_a_bad_prompt_that_passes_the_trial_is_not_asked_again(either, provider):
    either.source = tickets(200)
    provider.configure(respond=lambda call: "not JSON" if call.batch else None)
    run = either.run(output=Label)
    assert "199 of the first 200" in run.error
    assert "Row '" in run.error
    assert run.billed == 200


def test_a_cancel_keeps_the_finished_rows_and_sends_no_more(either, provider):
    leave_out(either)
    assert "cancelled, as asked" in either.run(config=CANCEL).error
    assert (provider.stats.batch_billed, provider.stats.batches_created) == (9, 1)
    provider.configure(batch_hold=False)
    assert either.run().billed == 10
    assert_each_row_bought_once(either)


def test_cancel_and_finish_live(either):
    leave_out(either)
    assert either.run(config=CANCEL, delivery="live").sent == 10
    assert_each_row_bought_once(either)


def test_cancelling_a_batch_that_has_completed_loses_nothing(either, provider):
    leave_out(either)
    provider.configure(batch_hold=False)
    assert either.run(config=CANCEL).success
    assert_each_row_bought_once(either)


@pytest.mark.parametrize("mishap", [Error(500), Drop(), Raw(200, b"")], ids=["500", "dropped", "empty"])
def test_a_failed_download_is_repeated_not_the_batch(either, provider, mishap):
    Steps(provider, after_download=once(mishap))
    assert either.run().success
    assert provider.stats.batches_created == 1
    assert_each_row_bought_once(either)


def test_a_completed_batch_with_no_output_file_yet_is_polled_again(openai, provider):
    early = {"id": "any", "status": "completed", "request_counts": {"total": 19, "completed": 19}}
    Steps(provider, after_poll=once(Raw(200, early)))
    assert openai.run().success
    assert_each_row_bought_once(openai)


def limit_queue(pipeline, rows):
    pipeline.provider.configure(batch_max_queued_requests=rows, batch_max_queued_tokens=5 * rows)


def test_a_small_queue_is_learnt_without_using_retries(either, provider):
    either.source = tickets(100)
    limit_queue(either, 30)
    provider.configure(batch_latency_s=0.1)
    steps = Steps(provider)
    assert either.run(retries=NO_RETRIES, wait_budget=timedelta(milliseconds=1)).success
    assert 4 < steps["before_create"] <= 12
    assert_each_row_bought_once(either)


def test_retries_that_are_turned_away_go_back_to_the_pool(either, provider):
    provider.configure(respond=lambda call: Error(500) if call.batch and call.attempt == 1 else None)
    Steps(provider, before_download=lambda _: limit_queue(either, 5))
    assert either.run(retries=RetryBudget(min_retries=19)).success
    assert_each_row_bought_once(either)


@pytest.mark.slow
def test_batches_grow_again_once_the_queue_has_room(either, provider):
    either.source = tickets(200)
    provider.configure(batch_max_queued_requests=1, batch_max_queued_tokens=6)
    steps = Steps(provider, before_download=lambda _: limit_queue(either, 1000))
    assert either.run().success
    assert steps["before_create"] < 30
    assert_each_row_bought_once(either)


def test_a_queue_that_stays_full_stops_the_job(either, provider):
    provider.configure(batch_max_queued_tokens=1)
    steps = Steps(provider, before_create=lambda _: Error(429) if either.anthropic else None)
    assert "wait_budget" in either.run(wait_budget=timedelta(milliseconds=200)).error
    assert steps["before_create"] <= 10
    assert (provider.stats.batch_billed, provider.stats.files) == (0, 0)


def test_forget_spares_a_batch_that_is_running_normally(either, provider):
    leave_out(either)
    Steps(provider, after_poll=release_at(provider, 3))
    assert either.run(config={"forget_provider_batches": True}).success
    assert_each_row_bought_once(either)
