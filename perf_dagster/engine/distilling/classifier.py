"""A linear classifier for each label field, which says how sure it is of each row."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
from sklearn.svm import LinearSVC

from perf_dagster.engine.distilling.features import Features, Matrix, Rows

type Answer = tuple[Hashable, ...]  # one label for each field
type Codes = npt.NDArray[np.intp]  # answers, as their places in a list of the distinct ones
NO_ANSWER = -1

MAX_ITERATIONS = 100


@dataclass(frozen=True)
class Predictions:
    rows: Rows
    codes: Codes
    margins: npt.NDArray[np.float32]  # how far the best label is ahead of the next, in the closest field

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | npt.NDArray[np.intp] | npt.NDArray[np.bool_]) -> Predictions:
        return Predictions(self.rows[which], self.codes[which], self.margins[which])

    def by_certainty(self) -> Predictions:
        """The most certain first. Equally certain rows keep their order."""
        return self[np.argsort(-self.margins, kind="stable")]


class Classifier:
    """Gives only answers that the model has given, so the output's rules across fields hold for its rows."""

    def __init__(self, features: Features, rows: Rows, codes: Codes, answers: Sequence[Answer]) -> None:
        self._features = features
        fields = zip(*(answers[code] for code in codes), strict=True)
        labels = np.column_stack([_number(field) for field in fields])
        self._code_of = dict(zip(map(tuple, labels.tolist()), codes.tolist(), strict=True))
        matrix = features.read(rows)
        self._fields = [_FieldClassifier(matrix, field) for field in labels.T]

    def predict(self, rows: Rows) -> Predictions:
        step = self._features.capacity
        pieces = [self._predict(rows[start : start + step]) for start in range(0, len(rows), step)]
        codes, margins = map(np.concatenate, zip(*pieces, strict=True))
        return Predictions(rows, codes, margins)

    def _predict(self, rows: Rows) -> tuple[Codes, npt.NDArray[np.float32]]:
        matrix = self._features.read(rows)
        labels, margins = zip(*(field.predict(matrix) for field in self._fields), strict=True)
        chosen = zip(*(field.tolist() for field in labels), strict=True)
        codes = np.array([self._code_of.get(answer, NO_ANSWER) for answer in chosen])
        return codes, np.where(codes == NO_ANSWER, 0, np.min(margins, axis=0)).astype(np.float32)


class _FieldClassifier:
    SURE = 10.0  # the margin of a field that has shown one label only: more than any other's

    def __init__(self, matrix: Matrix, labels: Codes) -> None:
        self._labels = np.unique(labels)
        if len(self._labels) == 1:
            return
        # Balanced weights keep a rare label from being traded for a common one.
        svm = LinearSVC(dual=True, tol=0.1, max_iter=MAX_ITERATIONS, class_weight="balanced", random_state=0)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # the audit judges a poor fit
            svm.fit(matrix, labels)
        self._weights = np.ascontiguousarray(svm.coef_.T, np.float32)
        self._intercepts = svm.intercept_.astype(np.float32)

    def predict(self, matrix: Matrix) -> tuple[Codes, npt.NDArray[np.floating]]:
        if len(self._labels) == 1:
            return np.repeat(self._labels, matrix.shape[0]), np.full(matrix.shape[0], self.SURE)
        scores = matrix @ self._weights + self._intercepts
        if len(self._labels) == 2:
            scores = np.hstack([-scores, scores])
        second, first = np.partition(scores, -2, axis=1)[:, -2:].T
        return self._labels[scores.argmax(axis=1)], first - second


def _number(labels: Sequence[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]
