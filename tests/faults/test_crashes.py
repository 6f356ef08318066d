"""Killed, frozen, terminated and overlapping runs, counted at the simulated provider."""

import random
import signal
import time

import pytest

from perf_dagster.testing import default_answer

pytestmark = pytest.mark.slow

LIMIT = 16


@pytest.fixture(autouse=True)
def _paced(children, provider):
    provider.configure(latency_s=0.05, latency_sigma=0.5)
    children.llm = {"max_concurrency": LIMIT}


def assert_complete(children):
    table = children.table
    assert table["id"].tolist() == list(range(children.rows))
    assert table["answer"].tolist() == [default_answer(f"Classify ticket {id}") for id in table["id"]]


def wait_for_more(provider, count):
    target = provider.stats.billed + count
    provider.wait_until(lambda stats: stats.billed >= target)


def test_twenty_kills_each_rebill_at_most_the_concurrency_limit(children, provider):
    children.rows = 3000
    moments = random.Random(1)
    lost = 0
    for _ in range(20):
        child = children.start()
        wait_for_more(provider, moments.randint(1, 120))
        child.kill()
        billed = provider.wait_until(lambda stats: stats.in_flight == 0).billed
        lost_before, lost = lost, billed - children.stored_answers()
        assert lost - lost_before <= LIMIT
    children.run()
    assert_complete(children)
    assert provider.stats.rebilled == lost


def test_the_next_run_takes_over_within_thirty_seconds_on_default_settings(children, provider, store_url):
    children.store_url, children.constants, children.rows = store_url, {}, 300
    child = children.start()
    wait_for_more(provider, 100)
    child.kill()
    successor = children.start()
    provider.wait_until(lambda stats: stats.billed - stats.rebilled == 300, timeout_s=30)
    assert successor.wait(), successor.log
    assert_complete(children)
    assert provider.stats.rebilled <= LIMIT


def test_a_worker_frozen_past_its_lease_damages_nothing(children, provider, postgres_url):
    children.store_url, children.rows = postgres_url, 600
    frozen = children.start()
    wait_for_more(provider, 100)
    frozen.signal(signal.SIGSTOP)
    children.run()
    first_table, billed = children.table, provider.stats.billed
    provider.configure(respond=lambda call: "too late")
    frozen.signal(signal.SIGCONT)
    assert frozen.wait(), frozen.log
    assert provider.stats.billed - billed <= LIMIT  # only calls that were already on their way
    assert provider.stats.rebilled <= LIMIT
    children.run()
    assert children.table.equals(first_table)
    assert_complete(children)


def test_a_frozen_worker_goes_on_when_nobody_took_over(children, provider):
    children.rows = 400
    child = children.start()
    wait_for_more(provider, 100)
    child.signal(signal.SIGSTOP)
    time.sleep(3)  # the lease has to run out on the real clock
    child.signal(signal.SIGCONT)
    assert child.wait(), child.log
    assert_complete(children)
    assert provider.stats.rebilled == 0


def test_overlapping_runs_share_the_rows_and_the_concurrency_limit(children, provider, store_url):
    children.store_url, children.rows, children.constants = store_url, 2000, {}
    runs = [children.start(), children.start(buckets=7)]
    for run in runs:
        run.wait()
    # Another bucket count is another plan, so one gate may find its own superseded.
    assert any(run.wait() for run in runs)
    assert all("rows done" in run.log for run in runs)
    assert_complete(children)
    assert (provider.stats.billed, provider.stats.peak_in_flight) == (2000, LIMIT)


def test_two_overlapping_runs_both_succeed_and_rebill_nothing(children, provider, store_url):
    children.store_url, children.rows, children.constants = store_url, 1500, {}
    first = children.start()
    wait_for_more(provider, 1)
    second = children.start()
    assert first.wait(), first.log
    assert second.wait(), second.log
    assert_complete(children)
    assert provider.stats.billed == 1500


def test_sigterm_stores_the_calls_in_flight_and_records_the_finished_buckets(children, provider):
    children.rows, children.options = 1500, {"buckets": 32}
    child = children.start()
    wait_for_more(provider, 500)
    provider.configure(latency_s=1.0)
    wait_for_more(provider, LIMIT)
    child.process.send_signal(signal.SIGTERM)
    assert not child.wait()
    assert children.table is None
    assert provider.stats.billed == children.stored_answers() < 1500
    assert 0 < len(child.recorded_buckets()) < 32
    provider.configure(latency_s=0.0)
    children.run()
    assert_complete(children)
    assert provider.stats.rebilled == 0


def test_terminate_gives_up_on_calls_that_outlast_the_deadline(children, provider):
    children.constants["engine.sending.step.DRAIN_S"] = 1.0
    provider.configure(latency_s=600)
    child = children.start()
    wait_for_more(provider, 1)
    child.process.send_signal(signal.SIGTERM)
    assert not child.wait(timeout_s=60)
    assert "Stopping" in child.log
