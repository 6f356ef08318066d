"""Whether rows that were asked both alone and in a pack got the same answer."""

import math
import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from perf_dagster.policy.statistics import upper_bound

MAX_SAMPLE_ROWS = 100
SECOND_SAMPLE_ROWS = 250  # where the first leaves a doubt
CONFIDENCE = 0.95
# With fewer usable answers than this, packs cost more than they save.
LEAST_SHARE_ANSWERED = 0.2


class Agreement(Struct, frozen=True):
    sampled: int  # rows with a usable single answer that were also sent in a pack
    compared: int  # those of them that their pack answered
    agreed: int

    @classmethod
    def of(cls, pairs: Sequence[tuple[Any, Any]], labels: Sequence[str]) -> Agreement:
        """Each pair is a row's single answer, and its packed one or None."""
        both = [pair for pair in pairs if pair[1] is not None]
        agreed = agreements([alone for alone, _ in both], [packed for _, packed in both], labels)
        return cls(len(pairs), len(both), sum(agreed))

    @property
    def share(self) -> float | None:
        return round(self.agreed / self.compared, 4) if self.compared else None

    def __str__(self) -> str:
        missing = self.sampled - self.compared
        also = f" Another {missing} got no usable answer from their packs." * bool(missing)
        return f"Packed and single answers agree in {self.agreed} of {self.compared} sampled rows.{also}"

    def is_doubtful(self, at_least: float) -> bool:
        """Whether it falls short, but by no more than chance would explain."""
        return self.agreed < at_least * self.compared and not self.shortfall(at_least)

    def shortfall(self, at_least: float) -> str:
        """Empty unless the sample is worse than `at_least` by more than chance would explain."""
        if _is_below(self.compared, self.sampled, LEAST_SHARE_ANSWERED):
            return f"Packs gave a usable answer for only {self.compared} of {self.sampled} sampled rows."
        if _is_below(self.agreed, self.compared, at_least):
            return f"{self} That is clearly below pack_agreement={at_least:g}."
        return ""


def _is_below(successes: int, trials: int, share: float) -> bool:
    # The first test spares most jobs the import of SciPy.
    return successes < share * trials and bool(upper_bound(successes, trials, CONFIDENCE) < share)


def sample_size(rows: int) -> int:
    """It grows slowly, so that a small table's saving is not spent on its sample."""
    return min(MAX_SAMPLE_ROWS, math.ceil(2 * math.sqrt(rows)), rows) if rows > 1 else 0


def agreements(alone: Sequence[Any], packed: Sequence[Any], labels: Sequence[str]) -> list[bool]:
    """Answers agree if their label fields are equal.

    A model words free text differently each time. So where there are no labels, a packed answer agrees
    if no other row's single answer has more words in common with it than its own.
    """
    if labels:
        return [all(a[name] == b[name] for name in labels) for a, b in zip(alone, packed, strict=True)]
    singles = [_words(answer) for answer in alone]
    overlaps = [[_overlap(words, single) for single in singles] for words in map(_words, packed)]
    return [
        a == b or 0 < row[i] == max(row)
        for i, (a, b, row) in enumerate(zip(alone, packed, overlaps, strict=True))
    ]


def _words(answer: Any) -> set[str]:
    if isinstance(answer, dict):
        return {f"{name}.{word}" for name, value in answer.items() for word in _words(value)}
    if isinstance(answer, list):
        return {word for value in answer for word in _words(value)}
    # Chinese and Japanese have no spaces, so each of their characters counts as a word.
    return set(re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", str(answer).casefold()))


def _overlap(first: set[str], second: set[str]) -> float:
    return len(first & second) / max(len(first | second), 1)
