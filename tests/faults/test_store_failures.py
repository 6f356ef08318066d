"""The store goes away in the middle of a run. Paid answers wait for it in memory."""

import resource
import sqlite3
import time
from contextlib import contextmanager

import pytest

from tests.support.postgres import Postgres

pytestmark = pytest.mark.slow

LIMIT = 16


@contextmanager
def locked(children, child):
    connection = sqlite3.connect(
        children.store_url.removeprefix("sqlite:///"), timeout=60, isolation_level=None
    )
    connection.execute("BEGIN IMMEDIATE")
    yield
    connection.close()


@contextmanager
def disk_full(children, child):
    """No file of the process can grow past this size, which its log stays under."""
    _, hard = resource.prlimit(child.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(child.process.pid, resource.RLIMIT_FSIZE, (100_000, hard))
    yield
    resource.prlimit(child.process.pid, resource.RLIMIT_FSIZE, (hard, hard))


def run_through(children, provider, failure):
    children.rows, children.llm = 800, {"max_concurrency": LIMIT}
    provider.configure(latency_s=0.05)
    child = children.start()
    provider.wait_until(lambda stats: stats.billed >= 200)
    with failure(children, child):
        billed = provider.stats.billed
        time.sleep(6)  # longer than the lease, and than SQLite waits for a lock
        assert provider.stats.billed - billed <= LIMIT
        assert child.process.poll() is None, child.log
    assert child.wait(), child.log
    assert (len(children.table), provider.stats.billed) == (800, 800)


@pytest.mark.parametrize("failure", [locked, disk_full])
def test_sqlite_failing_loses_no_paid_answer(children, provider, failure):
    run_through(children, provider, failure)


def test_a_postgresql_restart_loses_no_paid_answer(children, provider):
    with Postgres() as server:

        @contextmanager
        def restart(children, child):
            server.stop()
            yield
            server.start()

        children.store_url = server.new_database("restarted")
        run_through(children, provider, restart)
