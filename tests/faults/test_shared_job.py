"""Four workers of one job, on threads. `test_workers.py` has the same on Dagster's executors."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from perf_dagster import BatchError, CommitPolicy
from perf_dagster.engine.job import Job
from perf_dagster.store import Store
from tests.support.pipeline import tickets


@pytest.fixture
def send(pipeline, store_url):
    def send(rows, **options):
        """Returns what stopped each worker."""
        _, resources = pipeline.definitions(workers=4, buckets=16, **options)
        definition, provider = pipeline.batch._definition, resources["llm"].settings(embeds=False)

        def work(worker):
            with Store(store_url) as store:
                Job(definition, provider, store, "job").send(worker=worker)

        with Store(store_url) as store:
            Job(definition, provider, store, "job").plan(tickets(rows))
        with ThreadPoolExecutor(4) as threads:
            return [done.exception() for done in [threads.submit(work, worker) for worker in range(4)]]

    return send


@pytest.mark.slow
def test_they_use_up_one_retry_pool(send, provider):
    provider.configure(failure_rate=0.3, latency_s=0.02)
    assert send(1000, commit=CommitPolicy(max_failure_rate=0.5)) == [None] * 4
    assert provider.stats.requests == 1000 + 200


@pytest.mark.slow
def test_they_stay_under_one_cap_and_come_near_it(send, provider):
    provider.configure(latency_s=0.02)
    errors = send(2000, max_cost_usd=0.04, max_output_tokens=50)
    assert any("max_cost_usd" in str(error) for error in errors)
    assert 0.9 * 0.04 <= (provider.stats.input_tokens + 5 * provider.stats.output_tokens) / 1e6 <= 0.04


def test_they_send_few_requests_with_a_bad_key(send, provider):
    provider.configure(api_key="right")
    assert all("bad_key" in str(error) for error in send(1000))
    assert provider.stats.requests <= 32


def test_one_that_starts_after_the_early_stop_sends_nothing(notebook, provider):
    provider.configure(respond=lambda _: "")
    with notebook.job(workers=2) as job:
        job.plan(tickets(1000))
        billed = []
        for worker in (0, 1):
            with pytest.raises(BatchError, match="Stopped early"):
                job.send(worker=worker)
            billed.append(provider.stats.billed)
    assert billed[0] == billed[1]
