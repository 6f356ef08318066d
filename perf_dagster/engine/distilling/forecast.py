"""Guesses what an audit would cost now. A bad guess wastes money, and has no bearing on the promise."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
from scipy.stats import gamma
from sklearn.linear_model import LogisticRegression

from perf_dagster.policy.audit import tolerated_disagreements

type Floats = npt.NDArray[np.floating]

REMEMBERED_ROUNDS = 8  # earlier rounds tested a classifier too unlike the present one
AUDIT_SIZES_TO_TRY = 10
# An audit this large is worth its price even when a smaller one would pass: it is also the report by label.
MIN_AUDIT_ROWS = 100
MIN_AUDIT_SHARE = 0.002
_QUANTILES = np.linspace(0.1, 0.9, 5)


@dataclass(frozen=True)
class Forecast:
    audit_rows: int
    uncertain_rows: int  # that would have to be bought after the audit


class Calibration:
    """How the chance of disagreeing falls with the margin, from rows predicted before they were bought."""

    def __init__(self) -> None:
        self._rounds: deque[tuple[Floats, npt.NDArray[np.bool_]]] = deque(maxlen=REMEMBERED_ROUNDS)

    def __bool__(self) -> bool:
        return bool(self._rounds)

    def add(self, margins: Floats, disagreed: npt.NDArray[np.bool_]) -> None:
        self._rounds.append((margins, disagreed))

    def chances(self, margins: Floats) -> Floats:
        seen, disagreed = map(np.concatenate, zip(*self._rounds, strict=True))
        # One made-up row of each kind, since a regression needs both.
        seen, disagreed = np.r_[seen, seen.min(), seen.max()], np.r_[disagreed, True, False]
        regression = LogisticRegression(alpha=0.01).fit(seen[:, None], disagreed)
        chances: Floats = regression.predict_proba(margins[:, None])[:, 1]
        return chances


def cheapest_audit(chances: Floats, rows: int, budget: int, confidence: float) -> Forecast:
    """`chances` are those of a sample of the `rows` that have no answer yet, from the most certain down."""
    depths = np.linspace(0, rows, len(chances) + 1)
    disagreements_above = np.r_[0, np.cumsum(chances)] * rows / len(chances)

    def forecast(audit_rows: int) -> Forecast:
        tolerated = tolerated_disagreements(rows, audit_rows, budget, confidence)
        if tolerated < 0:
            return Forecast(audit_rows, rows - audit_rows)
        passed = gamma.ppf(_QUANTILES, tolerated + 1) * rows / audit_rows  # where the walk may stop
        below = rows - np.interp(passed, disagreements_above, depths).mean()
        return Forecast(audit_rows, round(below * (1 - audit_rows / rows)))

    smallest = max(1, min(MIN_AUDIT_ROWS, rows // 4), round(MIN_AUDIT_SHARE * rows))
    largest = max(smallest, min(rows * 3 // 4, 400 * rows // (budget + 1)))
    sizes = np.unique(np.geomspace(smallest, largest, AUDIT_SIZES_TO_TRY).astype(int)).tolist()
    return min(map(forecast, sizes), key=lambda option: option.audit_rows + option.uncertain_rows)
