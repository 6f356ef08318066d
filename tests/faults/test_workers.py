"""Several workers on Dagster's own executors."""

import subprocess
import sys

import pytest

from tests.support.pipeline import PRICES, number_of
from tests.support.postgres import free_port
from tests.support.programs import require_program

pytestmark = pytest.mark.slow


@pytest.fixture
def four(children):
    children.executor, children.constants = "multiprocess", {}
    children.options = {"workers": 4, "buckets": 16}
    return children


def test_four_workers_share_one_retry_pool_and_use_it_up(four, provider, store_url):
    four.store_url, four.rows = store_url, 3000
    provider.configure(failure_rate=0.3, latency_s=0.2)
    child = four.run(commit={"max_failure_rate": 0.5})
    assert provider.stats.requests == 3000 + 600
    assert len(four.table) == provider.stats.billed
    assert len(child.recorded_buckets()) == 16


def test_four_workers_stay_under_the_cost_cap_and_come_near_it(four, provider):
    four.rows = 20_000
    provider.configure(latency_s=0.5, latency_sigma=0.3)
    child = four.start(max_cost_usd=0.4, max_output_tokens=50)
    assert not child.wait()
    stats, rates = provider.stats, PRICES["model"]
    spent = (stats.input_tokens * rates["input_mtok"] + stats.output_tokens * rates["output_mtok"]) / 1e6
    assert 0.9 * 0.4 <= spent <= 0.4
    assert 200 < stats.peak_in_flight <= 256
    assert "max_cost_usd" in child.log
    assert four.table is None


def test_four_workers_send_few_requests_with_a_bad_key(four, provider):
    provider.configure(api_key="right")
    assert not four.start().wait()
    assert provider.stats.requests <= 32


def test_four_workers_stop_a_bad_prompt_together(four, provider):
    four.rows, four.llm = 5000, {"max_concurrency": 16}
    provider.configure(respond=lambda call: "" if number_of(call) >= 0 else None, latency_s=0.2)
    assert not four.start().wait()
    assert provider.stats.billed <= 100 + 16


@pytest.fixture
def celery(children, postgres, postgres_url, tmp_path):
    """Two Celery workers, on a real Redis, with the store on PostgreSQL."""
    port = free_port()
    redis = [
        require_program("redis-server", package="redis-server"),
        "--port",
        str(port),
        "--bind",
        "127.0.0.1",
        "--save",
        "",
    ]
    with subprocess.Popen(redis, stdout=subprocess.DEVNULL, cwd=tmp_path) as server:
        children.executor, children.broker = "celery", f"redis://127.0.0.1:{port}/0"
        children.store_url, children.rows = postgres_url, 1200
        children.options, children.llm = {"workers": 2}, {"max_concurrency": 16}
        command = [sys.executable, "-m", "celery", "-A", "dagster_celery.app", "-b", children.broker]
        command += [
            "--result-backend",
            children.broker,
            "worker",
            "--pool=solo",
            "-Q",
            "dagster",
            "-l",
            "info",
        ]
        yield [children.start(command=[*command, "-n", name]) for name in ("one", "two")]
        server.terminate()


def test_on_celery_killing_one_of_two_workers_loses_nothing(children, provider, celery):
    provider.configure(latency_s=0.1)
    run = children.start()
    provider.wait_until(
        lambda stats: all("_worker_" in worker.log for worker in celery) and stats.billed > 300, 120
    )
    celery[0].kill()
    provider.wait_until(lambda _: "(100%)" in celery[1].log, 120)
    assert children.table is None  # half of the buckets have no outcome
    run.kill()  # Celery would deliver the lost step again only after its visibility timeout
    children.run()
    assert children.table["id"].tolist() == list(range(1200))
    assert provider.stats.rebilled <= 16


def test_on_celery_terminate_stops_the_workers(children, provider, celery):
    provider.configure(latency_s=0.5)
    run = children.start()
    provider.wait_until(lambda stats: stats.billed > 50, 120)
    with run.instance() as instance:
        instance.report_run_canceling(instance.get_runs()[0])
    provider.wait_until(
        lambda stats: any("Stopping" in worker.log for worker in celery) and not stats.in_flight
    )
    provider.wait_until(lambda stats: stats.billed == children.stored_answers())
    assert provider.stats.billed < 1200
