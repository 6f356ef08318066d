from concurrent.futures import ThreadPoolExecutor

import pytest

from perf_dagster import RetryBudget
from perf_dagster.store import RetrySnapshot
from perf_dagster.store.leases import Lease
from tests.support.ageing import expire_leases

BUDGET = RetryBudget(max_retries=3, max_retry_ratio=0.1, min_retries=0)


def test_record_first_attempt_grows_the_pool_up_to_its_most(store):
    ledger = store.retry_ledger("job", BUDGET)
    ledger.record_first_attempt(9)
    assert not ledger.can_retry()
    ledger.record_first_attempt()
    assert ledger.can_retry()
    ledger.record_first_attempt(1000)
    assert ledger.snapshot() == RetrySnapshot(first_attempts=1010, retries=0, remaining=3)


@pytest.mark.parametrize("count", [-1, 1.5, "1", True])
def test_record_first_attempt_refuses_what_is_not_a_count(store, count):
    with pytest.raises(ValueError, match="count"):
        store.retry_ledger("job", BUDGET).record_first_attempt(count)


def test_record_retry_refuses_once_the_pool_is_empty(store, other):
    ours, theirs = store.retry_ledger("job", BUDGET), other.retry_ledger("job", BUDGET)
    ours.record_first_attempt(10)
    theirs.record_retry()
    with pytest.raises(ValueError, match="exhausted"):
        ours.record_retry()
    assert ours.snapshot() == RetrySnapshot(10, 1, 0)
    assert store.retry_ledger("another job", BUDGET).snapshot() == RetrySnapshot(0, 0, 0)


def test_rivals_take_exactly_the_pool(store, other):
    ledgers = [opened.retry_ledger("job", RetryBudget(min_retries=50)) for opened in (store, other) * 2]
    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(lambda ledger: sum(ledger.try_retry() for _ in range(30)), ledgers)) == 50


def test_reservations_never_add_up_to_more_than_the_cap(store):
    first, second = (store.batch("b").ledger("job") for _ in range(2))
    with Lease(store.db) as lease:
        first.owner = lease.owner
        assert first.reserve(cap=10, keep=0, least=1, most=7).usd == 7
        assert second.reserve(cap=10, keep=0, least=1, most=7).usd == 3
        refused = second.reserve(cap=10, keep=2, least=4, most=7)
        assert (refused.usd, refused.others_may_return_some) == (2, True)
        expire_leases(store)  # what a dead owner had reserved may have been spent
        refused = second.reserve(cap=10, keep=2, least=4, most=7)
        assert (refused.usd, refused.others_may_return_some) == (2, False)


def test_saving_twice_counts_once(store):
    ledger = store.batch("b").ledger("job")
    ledger.record_first_attempts(5)
    ledger.record_bill(0, "model", 0.0, None, 0.25, 0.0, True)
    ledger.flush()
    ledger.flush()
    assert (ledger.total().first_attempts, ledger.total().spent_usd) == (5, 0.25)


def test_periods_report_apart_and_share_the_pool_and_the_worst_overrun(store):
    monday, tuesday = (store.batch("b").ledger("job", day) for day in ("monday", "tuesday"))
    for ledger, cost in ((monday, 3.0), (tuesday, 2.0)):
        ledger.record_first_attempts(10)
        ledger.record_bill(7, "model", 0.0, None, cost, 1.0, True)
        ledger.settle()
    assert (monday.total().cost_usd, tuesday.by_bucket()[7].cost_usd) == (3, 2)
    assert (tuesday.job_total().overrun_usd, tuesday.take_retries(5, BUDGET)) == (2, 2)


def test_a_lost_call_makes_the_cost_unknown_and_is_charged_at_its_most(store):
    ledger = store.batch("b").ledger("job")
    ledger.record_bill(0, "model", 0.0, None, 1.5, 1.0, True)
    ledger.record_last_reply(0)
    ledger.record_bill(0, "model", 0.0, None, None, 1.0, False)
    ledger.settle()
    total = ledger.total()
    assert (total.cost_usd, total.spent_usd, total.charged_usd) == (None, 1.5, 3)
    assert (ledger.by_bucket()[0].replies, ledger.by_bucket()[0].cost_usd) == (1, None)
