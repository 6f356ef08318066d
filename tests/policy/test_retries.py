import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perf_dagster.policy import RetryBudget
from perf_dagster.records import BatchError


@pytest.mark.parametrize(
    ("first_attempts", "retries", "left"),
    [(0, 0, 10), (3, 4, 6), (3, 11, 0), (1_000, 50, 150), (1_000_000, 1, 9_999)],
)
def test_the_pool_grows_from_its_floor_to_its_cap(first_attempts, retries, left):
    assert RetryBudget().remaining(first_attempts, retries) == left


def test_the_cap_outranks_the_floor():
    assert RetryBudget(max_retries=0).remaining(100, 0) == 0


@settings(derandomize=True, deadline=None)
@given(st.floats(0, 1), st.integers(0, 10**6), st.integers(0, 10**4))
def test_a_first_attempt_earns_at_most_one_retry(ratio, first_attempts, retries):
    remaining = RetryBudget(max_retry_ratio=ratio).remaining
    assert remaining(first_attempts + 1, retries) - remaining(first_attempts, retries) in (0, 1)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("max_retries", -1),
        ("max_retries", 2.5),
        ("max_retry_ratio", math.nan),
        ("max_retry_ratio", "0.2"),
        ("min_retries", -1),
        ("max_attempts", 0),
    ],
)
def test_a_bad_option_is_refused_by_name(option, value):
    with pytest.raises(BatchError, match=option):
        RetryBudget(**{option: value})
