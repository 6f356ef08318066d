"""Which rows to buy, round by round, and which to label. It knows nothing of stores or providers.

Every choice follows from the seed, the features and the answers, so a second run asks for the same rows.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt
from scipy.stats import binom

from perf_dagster.engine.distilling.classifier import NO_ANSWER, Answer, Classifier, Codes, Predictions
from perf_dagster.engine.distilling.features import Features, Rows
from perf_dagster.engine.distilling.forecast import Calibration, cheapest_audit
from perf_dagster.policy.audit import error_budget, most_disagreements, tolerated_disagreements

FEWEST_ROWS = 150  # fewer would all go into the first rounds and the audit
MAX_ROUNDS = 30
MAX_REVIEWS = 10
ROUNDS_LEFT_TO_REVIEWS = 2  # the audit knows better than the forecast when to stop
RANDOM_SHARE = 0.1  # of each round, so that the forecast also sees rows that the classifier is sure of
HEADROOM = 0.02  # this share of the rows can leave the source before the rest need a new audit
MIN_EVIDENCE_ROWS = 20
MAX_DISAGREEMENT = 0.25  # among the distilled rows, however much room the bought rows leave


@dataclass(frozen=True)
class Distilled:
    """The rows that were not bought. Without any, the classifier did not earn the promise."""

    rows: Rows = field(default_factory=lambda: np.empty(0, np.intp))
    codes: Codes = field(default_factory=lambda: np.empty(0, np.intp))
    answers: Sequence[Answer] = ()
    most_disagreements: int = 0
    audit: Sequence[tuple[Answer, Answer]] = ()  # the model's and the classifier's, of rows like these


class Distillation:
    """
    Args:
        known: The answers that are there from the start, by row. None marks a row to leave alone.
        buy: Asks the model. It gives None for a row that fails.
        other_rows: How many more rows the table has.
        spent: How many of those, distilled earlier, may disagree.
    """

    def __init__(
        self,
        features: Features,
        known: Mapping[int, Answer | None],
        buy: Callable[[Rows], Sequence[Answer | None]],
        *,
        agreement: float,
        confidence: float,
        seed: int,
        other_rows: int = 0,
        spent: int = 0,
    ) -> None:
        self._features = features
        self._ask_model = buy
        self._spent = spent
        self._agreement = agreement
        self._confidence = confidence
        self._random = np.random.default_rng(seed)
        self._code_of: dict[Answer, int] = {}
        self._codes = np.full(features.rows, NO_ANSWER)
        self._open = np.ones(features.rows, bool)
        self._failed = 0
        self._note(np.fromiter(known, np.intp), list(known.values()))
        self._known = self._random.permutation(np.flatnonzero(self._codes != NO_ANSWER))
        self._bought = np.empty(0, np.intp)
        self._new_rows = int(self._open.sum())
        self._old_rows = len(self._known) + other_rows
        self._first_round = first_round_rows(self._new_rows)

    def run(self) -> Distilled:
        learnt = self._learn()
        distilled = learnt and self._audit(*learnt)
        if distilled is None:
            self._buy(np.flatnonzero(self._open))
        return distilled or Distilled()

    def _learn(self) -> tuple[Classifier, int] | None:
        """Buy the least certain rows until an audit would leave few to buy. Gives the audit's size too."""
        table, first = self._new_rows, self._first_round
        if table < FEWEST_ROWS or self._budget() < 1:
            return None
        self._buy(self._sample(first - len(self._known)))
        calibration, capacity = Calibration(), self._features.capacity
        for round in range(1, MAX_ROUNDS + 1):
            left = int(self._open.sum())
            if left < 2 * first or not self._code_of:
                return None
            classifier = self._train()
            ranked = classifier.predict(self._sample(capacity)).by_certainty()
            size = first
            if calibration:
                chances = calibration.chances(ranked.margins)
                forecast = cheapest_audit(chances, left, self._budget(), self._confidence)
                bought = table - left
                if (
                    forecast.uncertain_rows <= ROUNDS_LEFT_TO_REVIEWS * first
                    or bought >= capacity
                    or round == MAX_ROUNDS
                ):
                    return classifier, forecast.audit_rows
                size = max(first, min(bought // 4, forecast.uncertain_rows // 12, capacity // 5))
            chosen = self._least_certain(ranked, size)
            self._buy(chosen.rows)
            calibration.add(chosen.margins, self._disagrees(chosen))
        return None

    def _audit(self, classifier: Classifier, size: int) -> Distilled | None:
        """The one look. The labels are fixed first, and the sample is drawn after."""
        ranked = classifier.predict(self._sample(self._features.rows)).by_certainty()
        rows = len(ranked)
        sample = self._random.choice(ranked.rows, size, replace=False)
        self._buy(sample, learn=False)
        reviews = MAX_REVIEWS if rows <= self._features.capacity else 0
        while True:
            budget = self._budget()
            tolerated = tolerated_disagreements(rows, size, budget, self._confidence)
            if tolerated < 0:
                return None
            audited = np.isin(ranked.rows, sample)
            wrong = np.flatnonzero(audited & self._disagrees(ranked))
            stop = wrong[tolerated] if tolerated < len(wrong) else len(ranked)
            step = max(self._first_round, len(ranked) // 40)
            if reviews and len(ranked) - stop > step:
                reviews -= 1
                self._buy(ranked.rows[-step:])
                ranked = self._review(ranked[:-step])
                continue
            evidence = ranked[:stop][audited[:stop]]
            if not self._has_earned_it(evidence, sample):
                return None
            self._buy(np.r_[ranked.rows[stop:], ranked.rows[ranked.codes == NO_ANSWER]], learn=False)
            if self._budget() == budget:  # else rows have failed, and the table is smaller
                break
        kept, answers = ranked[self._open[ranked.rows]], list(self._code_of)
        pairs = zip(self._codes[evidence.rows], evidence.codes, strict=True)
        found = min(tolerated, len(wrong))
        # A bound for fewer than were tolerated holds only if no row was bought on the audit's word.
        bound_for = found if len(ranked) == rows else tolerated
        return Distilled(
            kept.rows,
            kept.codes,
            answers,
            min(len(kept), most_disagreements(rows, size, bound_for, self._confidence)),
            [(answers[model], answers[ours]) for model, ours in pairs if NO_ANSWER not in (model, ours)],
        )

    def _review(self, ranked: Predictions) -> Predictions:
        """The same labels, ranked anew by a classifier that has also learnt from the rows just bought.

        It sees an audited row's answer only if it would have bought that row anyway, so the order in which
        rows leave the ranking does not depend on the sample.
        """
        second = self._train().predict(ranked.rows)
        margins = np.where(second.codes == ranked.codes, second.margins, -second.margins)
        return Predictions(ranked.rows, ranked.codes, margins).by_certainty()

    def _has_earned_it(self, evidence: Predictions, sample: Rows) -> bool:
        """The budget alone would let a few rows be labelled by guessing. Those are bought instead."""
        if len(evidence) < MIN_EVIDENCE_ROWS:
            return False
        wrong = int(self._disagrees(evidence).sum())
        if wrong <= (1 - self._agreement) * len(evidence):
            return True
        guessing = 1 - max(Counter(self._codes[sample].tolist()).values()) / len(sample)
        return wrong <= MAX_DISAGREEMENT * len(evidence) and binom.cdf(wrong, len(evidence), guessing) < 0.01

    def _budget(self) -> int:
        """How many distilled rows may disagree: the promise is for the new rows, and for the whole table."""
        new = self._new_rows - self._failed
        whole_table = error_budget(self._old_rows + new, self._agreement) - self._spent
        return min(error_budget(int(new * (1 - HEADROOM)), self._agreement), whole_table)

    def _train(self) -> Classifier:
        newest_first = np.r_[self._bought[::-1], self._known]
        rows = newest_first[self._codes[newest_first] != NO_ANSWER][: self._features.capacity]
        return Classifier(self._features, rows, self._codes[rows], list(self._code_of))

    def _least_certain(self, ranked: Predictions, size: int) -> Predictions:
        size = min(size, len(ranked) // 2)
        at_random = round(size * RANDOM_SHARE)
        cut = len(ranked) - (size - at_random)
        return ranked[np.r_[self._random.choice(cut, at_random, replace=False), cut : len(ranked)]]

    def _sample(self, size: int) -> Rows:
        return self._random.permutation(np.flatnonzero(self._open))[: max(size, 0)]

    def _disagrees(self, predictions: Predictions) -> npt.NDArray[np.bool_]:
        """A row on which the model fails counts against the classifier."""
        codes = self._codes[predictions.rows]
        return np.asarray((codes != predictions.codes) | (codes == NO_ANSWER))

    def _buy(self, rows: Rows, *, learn: bool = True) -> None:
        new = np.unique(rows[self._open[rows]])
        if len(new):
            answers = self._ask_model(new)
            self._note(new, answers)
            self._failed += sum(answer is None for answer in answers)
        if learn:
            self._bought = np.r_[self._bought, rows]

    def _note(self, rows: Rows, answers: Sequence[Answer | None]) -> None:
        code_of = self._code_of
        self._codes[rows] = [NO_ANSWER if a is None else code_of.setdefault(a, len(code_of)) for a in answers]
        self._open[rows] = False


def first_round_rows(open_rows: int) -> int:
    return min(max(open_rows // 50, 50), 400)
