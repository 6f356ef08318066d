"""What a sample says about a whole table. SciPy is slow to import, so each function imports it itself."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

# Fewer new rows than this are never evidence of drift, however odd: one customer can send five tickets.
MIN_DRIFT_ROWS = 10
# The second largest of 399 shuffles is passed by chance once in 200 times.
_SHUFFLES = 399


def lower_bound(successes: Any, trials: Any, confidence: float) -> Any:
    """The exact (Clopper-Pearson) one-sided lower bound of a share. It takes numbers or arrays."""
    from scipy.special import betaincinv  # the beta quantile; scipy.stats takes far longer to import

    bound = betaincinv(np.maximum(successes, 1), trials - successes + 1, 1 - confidence)
    return np.where(successes > 0, bound, 0.0)[()]


def upper_bound(successes: Any, trials: Any, confidence: float) -> Any:
    return 1 - lower_bound(trials - successes, trials, confidence)


def exact_interval(successes: int, trials: int, confidence: float = 0.95) -> tuple[float, float]:
    """The two-sided Clopper-Pearson interval."""
    from scipy.stats import binomtest

    low, high = binomtest(successes, trials).proportion_ci(confidence, "exact")
    return float(low), float(high)


def rows_needed(at_least: float, confidence: float) -> int:
    """The fewest rows whose lower bound can reach `at_least`, which it does if every one is right."""
    return math.ceil(math.log(1 - confidence) / math.log(at_least)) if at_least > 0 else 1


def successes_needed(trials: int, at_least: float, confidence: float) -> int:
    """The fewest successes whose lower bound reaches `at_least`; `trials + 1` if none does."""
    return int(np.searchsorted(lower_bound(np.arange(trials + 1), trials, confidence), at_least))


def mcnemar_p_value(only_first_right: int, only_second_right: int) -> float:
    """The exact two-sided test that two models, asked about the same rows, are right equally often."""
    from scipy.stats import binomtest

    differing = only_first_right + only_second_right
    return float(binomtest(only_first_right, differing).pvalue) if differing else 1.0


class Shift(NamedTuple):
    """How far apart two sets of rows are in their labels' shares."""

    distance: float  # total variation: the share of rows that would have to change label
    chance: float  # the distance that chance alone passes once in 200 times

    @property
    def interval(self) -> tuple[float, float]:
        return max(self.distance - self.chance, 0.0), min(self.distance + self.chance, 1.0)

    def is_drift(self, at_most: float) -> bool:
        return self.distance > max(at_most, self.chance)


def measure_shift(new: Mapping[Hashable, int], old: Mapping[Hashable, int]) -> Shift:
    """From each label's count of rows. Neither side may be empty.

    Chance is measured by a permutation test, which stays exact with rare labels, where chi-square does not.
    """
    pairs = sorted((new.get(label, 0), old.get(label, 0)) for label in {*new, *old})
    new_counts, old_counts = np.array(pairs, np.int64).T
    pooled, new_rows, old_rows = new_counts + old_counts, int(new_counts.sum()), int(old_counts.sum())

    def distance(counts: Any) -> Any:
        # In whole numbers until the end, so that equal distances compare as equal.
        return np.abs(counts * old_rows - (pooled - counts) * new_rows).sum(-1) / (2 * new_rows * old_rows)

    if new_rows < MIN_DRIFT_ROWS:
        return Shift(float(distance(new_counts)), 1.0)
    # Seeded by the counts, so that the same rows always get the same verdict.
    random = np.random.default_rng(np.ravel(pairs).astype(np.uint32))
    shuffled = distance(random.multivariate_hypergeometric(pooled, new_rows, _SHUFFLES))
    return Shift(float(distance(new_counts)), float(np.sort(shuffled)[-2]))
