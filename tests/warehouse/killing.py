"""A night's publish in a process of its own, which kill -9 ends at a chosen write."""

import itertools
import multiprocessing
import os
import signal
from types import SimpleNamespace

from perf_dagster.store import Store
from perf_dagster.store.database import Database
from perf_dagster.store.schema import owners
from perf_dagster.warehouse.duckdb import DuckDbConnection
from perf_dagster.warehouse.postgres import PostgresConnection
from tests.support.notebook import finish
from tests.warehouse.nights import Nights

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "perf_dagster.assets.batches"])


def publish_and_die(nights, *, after_commit, writes):
    """Plan and send here. The gate then dies before its nth write, counted from its start or its commit."""
    with nights.job() as job:
        job.plan(nights.source, None, nights.sink_of(job))
        job.send()
    provider = SimpleNamespace(base_url=nights.provider.base_url, stats=nights.provider.stats)
    arguments = (provider, nights.store_url, nights.warehouse, nights.options, after_commit, writes)
    child = PROCESSES.Process(target=_gate, args=arguments)
    child.start()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    with Store(nights.store_url) as store:  # in place of waiting for its lease to run out
        store.db.execute(owners.delete())
    return child.exitcode != 0


def _gate(provider, store_url, warehouse, options, after_commit, writes):
    nights = Nights(provider, store_url, warehouse)
    nights.options = options
    count, is_counting = itertools.count(), not after_commit

    def lethal(method):
        def call(*args, **kwargs):
            nonlocal is_counting
            if is_counting and next(count) == writes:
                os.kill(os.getpid(), signal.SIGKILL)
            is_counting |= method.__name__ == "commit"
            return method(*args, **kwargs)

        return call

    with nights.job() as job:
        Database.write = lethal(Database.write)
        for connection in (DuckDbConnection, PostgresConnection):
            connection.execute, connection.commit = lethal(connection.execute), lethal(connection.commit)
        finish(job.publish(nights.sink_of(job)))
