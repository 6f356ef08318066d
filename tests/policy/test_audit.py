from itertools import combinations

import pytest

from perf_dagster.policy.audit import error_budget, most_disagreements, tolerated_disagreements


def test_the_budget_is_free_of_rounding():
    assert [error_budget(100, share) for share in (0.9, 0.93, 0.995, 1)] == [10, 7, 0, 0]


@pytest.mark.parametrize("budget", [2, 3, 5])
@pytest.mark.parametrize("wrong", [range(14), range(0, 14, 2), range(7, 14), range(4), range(5, 12)])
def test_over_every_possible_sample_the_walk_breaks_the_budget_rarely_enough(budget, wrong):
    rows, audited, confidence = 14, 6, 0.8
    tolerated = tolerated_disagreements(rows, audited, budget, confidence)
    assert tolerated >= 0

    def broken(sample, tolerated):
        found = [row for row in sample if row in wrong]
        stop = found[tolerated] if tolerated < len(found) else rows
        return sum(row < stop and row not in sample for row in wrong) > budget

    samples = list(combinations(range(rows), audited))
    assert sum(broken(sample, tolerated) for sample in samples) <= 0.2 * len(samples)
    if len(wrong) == rows:  # the worst case, where one more would be too many
        assert sum(broken(sample, tolerated + 1) for sample in samples) > 0.2 * len(samples)


def test_a_clean_audit_of_a_large_table_gives_the_rule_of_three():
    assert most_disagreements(1_000_000, 300, 0, 0.95) == pytest.approx(10_000, rel=0.01)


def test_an_audit_too_small_to_prove_anything_tolerates_nothing():
    assert tolerated_disagreements(1000, 10, 50, 0.95) == -1


@pytest.mark.parametrize(("rows", "audited", "budget"), [(1000, 100, 50), (9500, 400, 640), (200, 150, 9)])
def test_the_two_bounds_agree(rows, audited, budget):
    tolerated = tolerated_disagreements(rows, audited, budget, 0.95)
    assert most_disagreements(rows, audited, tolerated, 0.95) <= budget
    assert most_disagreements(rows, audited, tolerated + 1, 0.95) > budget
