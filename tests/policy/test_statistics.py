import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from perf_dagster.policy.statistics import (
    lower_bound,
    mcnemar_p_value,
    measure_shift,
    rows_needed,
    successes_needed,
    upper_bound,
)

SIMULATIONS = 2_000
PUBLISHED_ROWS = 10_000


@settings(max_examples=25)
@given(st.integers(0, 300), st.integers(0, 300), st.sampled_from([0.8, 0.95, 0.99]))
def test_the_bounds_are_scipys_exact_ones(right, wrong, confidence):
    rows = max(right + wrong, 1)
    low = stats.binomtest(right, rows, alternative="greater").proportion_ci(confidence).low
    high = stats.binomtest(right, rows, alternative="less").proportion_ci(confidence).high
    assert lower_bound(right, rows, confidence) == pytest.approx(low)
    assert upper_bound(right, rows, confidence) == pytest.approx(high)


@pytest.mark.parametrize(("at_least", "rows"), [(0.5, 5), (0.9, 29), (0.95, 59), (0.99, 299)])
def test_one_row_fewer_than_are_needed_can_never_pass(at_least, rows):
    assert rows_needed(at_least, 0.95) == successes_needed(rows, at_least, 0.95) == rows
    assert lower_bound(rows - 1, rows - 1, 0.95) < at_least <= lower_bound(rows, rows, 0.95)


def test_mcnemar_counts_only_the_rows_that_differ():
    assert mcnemar_p_value(0, 0) == mcnemar_p_value(4, 4) == 1
    assert mcnemar_p_value(1, 9) == mcnemar_p_value(9, 1) == pytest.approx(22 / 1024)


@pytest.mark.parametrize("rows", [60, 200, 3_000])
@pytest.mark.parametrize("at_least", [0.79, 0.9, 0.95])
def test_a_model_just_under_the_bar_seldom_passes(at_least, rows):
    right = np.random.default_rng(0).binomial(rows, at_least - 0.002, SIMULATIONS)
    assert np.mean(lower_bound(right, rows, 0.95) >= at_least) <= 0.05
    # The exact chance, at the bar itself.
    assert stats.binom.sf(successes_needed(rows, at_least, 0.95) - 1, rows, at_least) <= 0.05


def skewed(labels):
    weights = 1 / np.arange(1, labels + 1)
    return weights / weights.sum()


def share_held(new_shares, old_shares, new_rows, at_most, old_rows=PUBLISHED_ROWS):
    random = np.random.default_rng(0)
    new = random.multinomial(new_rows, new_shares, SIMULATIONS)
    old = random.multinomial(old_rows, old_shares, SIMULATIONS)
    # The nights within at_most cannot hold, and shuffling for them would only take time.
    is_over = np.abs(new / new_rows - old / old_rows).sum(1) / 2 > at_most - 1e-9
    nights = zip(new[is_over].tolist(), old[is_over].tolist(), strict=True)
    held = sum(measure_shift(dict(enumerate(a)), dict(enumerate(b))).is_drift(at_most) for a, b in nights)
    return held / SIMULATIONS


@pytest.mark.parametrize("new_rows", [5, 50, 500, 5_000])
@pytest.mark.parametrize("labels", [2, 10, pytest.param(77, marks=pytest.mark.slow)])
def test_without_real_drift_few_nights_hold(labels, new_rows):
    assert share_held(skewed(labels), skewed(labels), new_rows, at_most=0.2) <= 0.01


@pytest.mark.parametrize("old_rows", [20, PUBLISHED_ROWS])
def test_chance_alone_keeps_false_holds_rare(old_rows):
    assert share_held(skewed(4), skewed(4), 100, at_most=0, old_rows=old_rows) <= 0.01


@pytest.mark.parametrize(
    ("labels", "at_most"), [(2, 0.2), (10, 0.1), pytest.param(77, 0.1, marks=pytest.mark.slow)]
)
def test_a_shift_of_twice_the_limit_is_caught(labels, at_most):
    old = np.full(labels, 1 / labels)
    # The hardest kind to see: spread evenly over every label.
    direction = np.resize([1.0, -1.0], labels) * (np.arange(labels) < labels // 2 * 2)
    new = old + direction * 4 * at_most / np.abs(direction).sum()
    assert share_held(new, old, 500, at_most) >= 0.95


def test_the_distance_is_the_share_that_moved():
    shift = measure_shift({"a": 300, None: 100}, {"a": 500, "b": 500})
    assert shift.distance == 0.5
    assert shift.is_drift(0.49)
    assert not shift.is_drift(0.5)
    assert 0.35 < shift.interval[0] < 0.5 < shift.interval[1] < 0.65
    assert not measure_shift({"new": 5}, {"a": 10_000}).is_drift(0.2)
