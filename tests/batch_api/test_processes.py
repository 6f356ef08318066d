"""Runs that are killed, terminated or overlapped while they deal with the Batch API."""

import signal
import threading

import pytest

from perf_dagster.store import Store
from perf_dagster.testing import Drop, Error
from tests.batch_api.steering import Steps, assert_each_row_bought_once, release_at, start_child
from tests.support.ageing import expire_leases
from tests.support.pipeline import tickets

pytestmark = [pytest.mark.slow, pytest.mark.through_dagster]

UPLOAD = ["before_upload", "after_upload"]
LATER = ["before_create", "after_create", "after_poll", "after_download", "after_delete"]


def kill_at(step, children, pipeline, count=1):
    def kill(seen):
        if seen == count:
            child.signal(signal.SIGKILL)
            return Drop()
        return None

    pipeline.provider.configure(batch_hold=step == "after_poll")
    Steps(pipeline.provider, **{step: kill})
    child = start_child(children, pipeline)
    assert child.process.wait(120) == -signal.SIGKILL, child.log
    pipeline.provider.configure(on_batch_step=None, batch_hold=False)


def start_polling(children, pipeline):
    polled = threading.Event()
    pipeline.provider.configure(batch_hold=True)
    Steps(pipeline.provider, after_poll=lambda _: polled.set())
    child = start_child(children, pipeline)
    assert polled.wait(120), child.log
    return child


@pytest.mark.parametrize(
    ("vendor", "step"),
    [("openai", step) for step in UPLOAD + LATER] + [("anthropic", step) for step in LATER],
)
def test_a_kill_at_any_step_bills_no_row_twice(request, children, provider, vendor, step):
    pipeline = request.getfixturevalue(vendor)
    kill_at(step, children, pipeline)
    if step == "after_delete":  # only tidying is left, for which no run waits out a dead one's lease
        with Store(pipeline.store_url) as store:
            expire_leases(store)
    assert pipeline.run().success
    assert provider.stats.batches_created == 1
    assert_each_row_bought_once(pipeline)


def test_a_kill_during_create_on_postgres(either, children, postgres_url):
    either.store_url = postgres_url
    kill_at("after_create", children, either)
    assert either.run().success
    assert_each_row_bought_once(either)


def test_a_kill_with_half_the_results_stored(openai, children, provider):
    openai.source = tickets(1500)
    provider.configure(
        respond=lambda call: Error(500) if call.prompt.endswith(" 7") and call.attempt == 1 else None
    )
    kill_at("before_download", children, openai, count=2)  # the error file, after the output file
    assert 1 < children.stored_answers() < 1499
    assert openai.run().billed == 1
    assert_each_row_bought_once(openai)


def test_terminate_detaches_and_a_relaunch_attaches(either, children, provider):
    child = start_polling(children, either)
    child.signal(signal.SIGTERM)
    assert not child.wait()
    Steps(provider, after_poll=release_at(provider, 2))
    assert either.run().sent == 0
    assert provider.stats.batches_created == 1
    assert_each_row_bought_once(either)


def test_a_cancel_reaches_the_run_that_is_polling_and_neither_job_sends_more(either, children, provider):
    child = start_polling(children, either)
    planned = threading.Event()
    Steps(provider, before_cancel=lambda _: None if planned.is_set() else Error(500))
    same_job = {"dagster/backfill": "cancel"}
    either.run("plan", config={"cancel_provider_batches": True}, tags=same_job)
    planned.set()
    assert not child.wait()
    assert "cancelled, as asked" in child.log
    assert "cancelled, as asked" in either.run("buckets", tags=same_job).error
    assert (provider.stats.batches_created, provider.stats.batch_billed) == (1, 9)


def test_overlapping_runs_share_a_batch(either, children, provider):
    child = start_polling(children, either)
    either.source = tickets(30)
    Steps(provider, after_create=lambda _: provider.configure(batch_hold=False))
    assert either.run().success
    assert provider.stats.batches_created == 2
    child.wait()
    assert len(child.recorded_buckets()) == 4
    assert_each_row_bought_once(either)
