"""What a random audit proves about the rows that were not audited.

Rank a classifier's rows from the most certain to the least, and audit a uniform sample of them. Walk down the
ranking, and stop at the first disagreement beyond the `tolerated` number. More than `budget` unaudited
disagreements lie above the stop only if the first `budget + tolerated + 1` disagreements of the ranking hold
at most `tolerated` audited rows. Which rows those are was fixed before the sample was drawn, so the chance of
that is one hypergeometric tail, wherever the walk stops.
"""

import math
from bisect import bisect_left
from fractions import Fraction


def error_budget(rows: int, agreement: float) -> int:
    """How many of a table's rows may disagree."""
    return math.floor(rows * (1 - Fraction(str(agreement))))


def tolerated_disagreements(rows: int, audited: int, budget: int, confidence: float) -> int:
    """How many disagreements the walk may pass. -1 if the audit is too small to prove anything."""

    def too_many(found: int) -> bool:
        return _chance_of_missing(rows, audited, found, budget) > 1 - confidence

    return bisect_left(range(audited + 1), True, key=too_many) - 1


def most_disagreements(rows: int, audited: int, found: int, confidence: float) -> int:
    """The upper confidence bound on the disagreements among unaudited rows, when the audit found `found`."""

    def is_proved(budget: int) -> bool:
        return _chance_of_missing(rows, audited, found, budget) <= 1 - confidence

    return bisect_left(range(rows - audited), True, key=is_proved)


def _chance_of_missing(rows: int, audited: int, found: int, budget: int) -> float:
    from scipy.stats import hypergeom

    if budget >= rows - audited:
        return 0.0
    return float(hypergeom.cdf(found, rows, budget + found + 1, audited))
