"""Turns rows into what a linear classifier reads: n-grams of their text, or their embeddings."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import scipy.sparse
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize

type Rows = npt.NDArray[np.intp]
type Matrix = Any  # one row for each of some rows: SciPy's CSR for text, NumPy's array for embeddings

# These bound every matrix, and so the memory, however large the table is.
MAX_ROWS = 30_000
MAX_CELLS = 12_000_000
CELLS_PER_CHARACTER = 3
MAX_NGRAMS = 50_000  # of words, and as many of characters
ROWS_TO_MEASURE = 200
WORD_WEIGHT = 0.5  # characters count for more: they also serve misspelt words, and scripts without spaces


class Features(NamedTuple):
    """The rows of a table, by number. At most `capacity` of them are read at a time."""

    rows: int
    capacity: int
    read: Callable[[Rows], Matrix]


def text_features(rows: int, texts_of: Callable[[Rows], Sequence[str]]) -> Features:
    length = np.mean([len(text) for text in texts_of(_spread(rows, ROWS_TO_MEASURE))])
    capacity = _capacity(CELLS_PER_CHARACTER * float(length))
    sample = texts_of(_spread(rows, capacity))
    counts = _count_words(sample), _count_characters(sample)
    words, characters = map(_Weights, counts)

    def weigh(word_counts: Matrix, character_counts: Matrix) -> Matrix:
        blocks = [WORD_WEIGHT * words.apply(word_counts), characters.apply(character_counts)]
        return normalize(scipy.sparse.hstack(blocks, format="csr"), copy=False)

    def read(some: Rows) -> Matrix:
        texts = texts_of(some)
        return weigh(_count_words(texts), _count_characters(texts))

    return Features(rows, capacity, weigh(*counts).__getitem__ if rows <= capacity else read)


def vector_features(rows: int, vectors_of: Callable[[Rows], npt.NDArray[np.float32]]) -> Features:
    capacity = _capacity(vectors_of(np.arange(1)).shape[1])
    # Some models' embeddings all point much the same way. What tells rows apart is what is left without that.
    centre = normalize(vectors_of(_spread(rows, capacity))).mean(axis=0)
    return Features(rows, capacity, lambda some: normalize(normalize(vectors_of(some)) - centre, copy=False))


class _Weights:
    """TF-IDF over the n-grams that a sample has most often. One that only one row has teaches nothing."""

    def __init__(self, counts: Matrix) -> None:
        rows_with = np.bincount(counts.indices, minlength=counts.shape[1])
        kept = np.clip(np.count_nonzero(rows_with > 1), 1, MAX_NGRAMS)
        self._columns = np.sort(np.argsort(-rows_with, kind="stable")[:kept])
        self._tfidf = TfidfTransformer(sublinear_tf=True).fit(counts[:, self._columns])

    def apply(self, counts: Matrix) -> Matrix:
        return self._tfidf.transform(counts[:, self._columns], copy=False)


def _count_words(texts: Sequence[str]) -> Matrix:
    return _count(texts, ngram_range=(1, 2), token_pattern=r"\w+")


def _count_characters(texts: Sequence[str]) -> Matrix:
    """Cuts each distinct word into n-grams once, which is several times faster than cutting every text."""
    splitter = CountVectorizer(analyzer=lambda text: text.lower().split() or [""], dtype=np.float32)
    words = splitter.fit_transform(texts)
    return words @ _count(sorted(splitter.vocabulary_), analyzer="char_wb", ngram_range=(2, 5))


def _count(texts: Sequence[str], **ngrams: object) -> Matrix:
    hasher = HashingVectorizer(n_features=2**19, alternate_sign=False, norm=None, dtype=np.float32, **ngrams)
    return hasher.transform(texts)


def _capacity(cells_per_row: float) -> int:
    return min(MAX_ROWS, int(MAX_CELLS / max(cells_per_row, 1)))


def _spread(rows: int, count: int) -> Rows:
    return np.linspace(0, rows - 1, min(rows, count)).astype(np.intp)
