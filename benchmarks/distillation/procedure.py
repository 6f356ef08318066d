"""Runs the procedure with no engine, on labels that are known beforehand."""

from dataclasses import dataclass

import numpy as np

from perf_dagster.engine.distilling.features import Features, vector_features
from perf_dagster.engine.distilling.procedure import Distillation

KINDS = ("easy", "hard", "skewed", "sorted", "noise")


@dataclass(frozen=True)
class Trial:
    rounds: list[list[int]]
    bought: float
    agreement: float
    certified: float


def distil(features: Features, labels: np.ndarray, seed: int, agreement: float = 0.95) -> Trial:
    rounds = []

    def buy(rows: np.ndarray) -> list[tuple[object]]:
        rounds.append(rows.tolist())
        return [(label,) for label in labels[rows].tolist()]

    distilled = Distillation(features, {}, buy, agreement=agreement, confidence=0.95, seed=seed).run()
    given = np.array([label for (label,) in distilled.answers], labels.dtype)[distilled.codes]
    shares = np.array([sum(map(len, rounds)), np.sum(given != labels[distilled.rows])]) / len(labels)
    return Trial(rounds, shares[0], 1 - shares[1], 1 - distilled.most_disagreements / len(labels))


def made_up(kind: str, rows: int, seed: int) -> tuple[Features, np.ndarray]:
    """Points around four centres. Each has its centre's label, unless the kind says otherwise."""
    random = np.random.default_rng([seed, KINDS.index(kind)])
    labels = random.choice(4, rows, p=[0.85, 0.1, 0.04, 0.01] if kind == "skewed" else None)
    if kind == "sorted":
        labels.sort()
    spread = {"easy": 0.2, "hard": 0.45}.get(kind, 0.4)
    points = (np.eye(8)[labels] + random.normal(0, spread, (rows, 8))).astype(np.float32)
    # These are wrong where the classifier is sure, which only the audit can find.
    scrambled = random.random(rows) < {"hard": 0.06, "noise": 1}.get(kind, 0)
    labels[scrambled] = random.integers(4, size=scrambled.sum())
    return vector_features(rows, points.__getitem__), labels
