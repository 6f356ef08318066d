import pytest

from perf_dagster.policy.call_size import CallSize


def refusals_in(calls, sizes, limit):
    refused = 0
    for _ in range(calls):
        size = sizes.next([])
        if size <= limit:
            sizes.succeeded(size)
        else:
            refused += sizes.explains_failure(size)
    return refused


@pytest.mark.parametrize("limit", [1, 2, 10, 32, 95, 96])
def test_a_limit_is_found_exactly_and_seldom_tried_again(limit):
    sizes = CallSize(96)
    assert refusals_in(5000, sizes, limit) <= 9
    assert sizes.next([]) == limit


def test_a_limit_that_an_outage_suggested_does_not_last():
    sizes = CallSize(96)
    refusals_in(10, sizes, 0)
    refusals_in(110, sizes, 96)
    assert sizes.next([]) == 96


def test_only_one_call_at_a_time_tries_a_larger_size():
    sizes = CallSize(96)
    sizes.explains_failure(96)
    sizes.succeeded(10)
    assert (sizes.next([10, 10]), sizes.next([10, 53])) == (53, 10)
