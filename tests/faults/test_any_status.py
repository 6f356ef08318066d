"""Whatever the status: one row that gets it fails alone, and a job whose rows all get it blames none."""

import uuid
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from perf_dagster import CommitPolicy
from perf_dagster.testing import Drop, Error
from tests.support.pipeline import number_of

ROWS = 20
MISHAPS = st.integers(400, 599).map(Error) | st.just(Drop())
# One status of each kind that is guessed at, since a random one is mostly a plain 4xx or 5xx.
KINDS = [Error(status) for status in (401, 402, 403, 404, 408, 413, 429, 498, 501, 529)]


def seeded(test):
    return settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])(test)


def examples(*arguments):
    def add(test):
        for each in arguments:
            test = example(*each)(test)
        return test

    return add


def start_afresh(pipeline):
    pipeline.table = None
    pipeline.provider.reset_stats()
    pipeline.options |= {
        "batch_id": uuid.uuid4().hex,
        "commit": CommitPolicy(max_failure_rate=0.1),
        "wait_budget": timedelta(milliseconds=300),
    }


@pytest.mark.slow
@seeded
@given(MISHAPS, st.integers(0, ROWS - 1))
@examples(*zip(KINDS, [0, ROWS - 1] * 5, strict=True))
def test_one_row_fails_alone_in_every_run(pipeline, provider, mishap, position):
    """`position` is in the order of sending, so the row may be the first or the last."""
    start_afresh(pipeline)
    order = {}
    provider.configure(
        respond=lambda call: mishap if order.setdefault(number_of(call), len(order)) == position else None
    )
    for _ in range(3):
        assert pipeline.run().check["mode"] == "partial"
        assert len(pipeline.table) == ROWS - 1
        assert list(pipeline.failures["id"]) == [list(order)[position]]
    assert sum(order[number_of(call)] != position for call in provider.calls) == ROWS - 1


@pytest.mark.slow
@seeded
@given(MISHAPS)
@examples(*zip(KINDS, strict=True))
def test_a_job_whose_rows_all_fail_stops_and_blames_none(pipeline, provider, mishap):
    start_afresh(pipeline)
    provider.configure(respond=lambda _: mishap)
    assert pipeline.run().stopped_by
    assert pipeline.run("gate").check["pending"] == ROWS
    assert provider.stats.billed <= 2 * ROWS
