"""What the classifier learns from: each row's prompt, or its vector from an embedding batch.

Either is kept in a temporary file, since a large table's would not fit in memory.
"""

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, pairwise
from typing import IO

import msgspec
import numpy as np
import pyarrow as pa
import scipy.sparse

from perf_dagster.engine.distilling.features import Features, Matrix, Rows, text_features, vector_features
from perf_dagster.engine.rounds import Rounds
from perf_dagster.records import BatchError, Message, TextPart
from perf_dagster.store import StoredBatch
from perf_dagster.store.answers import ROW_BYTES
from perf_dagster.store.database import pieces
from perf_dagster.store.id_columns import ids_of
from perf_dagster.wire import FORMATS, unknown_format

ROWS_TO_COMPARE = 200  # to find the wording that all prompts share
HEAD_CHARS, TAIL_CHARS = 1_500, 500  # what is read of a long text
MATRICES_ON_DISK = 10  # each takes up to 100 MB

_CELL = np.dtype([("column", np.int32), ("weight", np.float32)])
_decode_prompt = msgspec.json.Decoder(list[Message]).decode


class _RowFile:
    def __init__(self, file: IO[bytes], rows: Iterable[bytes]) -> None:
        self._file = file
        self._offsets = array("q", [file.seek(0, os.SEEK_END)])
        for row in rows:
            if file.tell() != self._offsets[-1]:  # `rows` has read from it
                file.seek(self._offsets[-1])
            self._offsets.append(self._offsets[-1] + file.write(row))

    def __getitem__(self, row: int) -> bytes:
        return self._file.read(self._offsets[row + 1] - self._file.seek(self._offsets[row]))


def from_prompts(rounds: Rounds, rows: pa.Table, file: IO[bytes]) -> Features:
    texts = (
        _text_of(prompt) for _, prompts in rounds.prompts(rows) for prompt in prompts["prompt"].to_pylist()
    )
    kept = _RowFile(file, (_shortened(text).encode() for text in _without_shared_wording(texts)))
    features = text_features(len(rows), lambda some: [kept[row].decode() for row in some.tolist()])
    return on_disk(features, file) if 1 < len(rows) / features.capacity <= MATRICES_ON_DISK else features


def on_disk(features: Features, file: IO[bytes]) -> Features:
    """The same text features, worked out once. Otherwise each round would cut its rows into n-grams anew."""

    def encoded() -> Iterator[bytes]:
        for start in range(0, features.rows, features.capacity):
            matrix = features.read(np.arange(start, min(start + features.capacity, features.rows)))
            cells = np.empty(matrix.nnz, _CELL)
            cells["column"], cells["weight"] = matrix.indices, matrix.data
            yield from (cells[first:end].tobytes() for first, end in pairwise(matrix.indptr))

    kept, columns = _RowFile(file, encoded()), features.read(np.arange(1)).shape[1]

    def read(some: Rows) -> Matrix:
        rows = [kept[row] for row in some.tolist()]
        ends = np.cumsum([0, *map(len, rows)]) // _CELL.itemsize
        cells = np.frombuffer(b"".join(rows), _CELL)
        parts = cells["weight"].copy(), cells["column"].copy(), ends
        return scipy.sparse.csr_matrix(parts, shape=(len(rows), columns))

    return features._replace(read=read)


def _text_of(prompt: bytes) -> str:
    contents = (message.content for message in _decode_prompt(prompt))
    parts = (part for each in contents for part in ([TextPart(each)] if isinstance(each, str) else each))
    return "\n".join(part.text for part in parts if isinstance(part, TextPart))


def _without_shared_wording(texts: Iterator[str]) -> Iterator[str]:
    """Instructions say nothing about a row. Rows come in order of a hash, so the first are a fair sample."""
    sample = list(islice(texts, ROWS_TO_COMPARE))
    start = os.path.commonprefix(sample)  # noqa: RUF071
    end = os.path.commonprefix([text[len(start) :][::-1] for text in sample])[::-1]  # noqa: RUF071
    shared_lines = set.intersection(*(set(text.split("\n")) for text in sample))
    for text in chain(sample, texts):
        lines = text.removeprefix(start).removesuffix(end).split("\n")
        yield "\n".join(line for line in lines if line not in shared_lines)


def _shortened(text: str) -> str:
    return text if len(text) <= HEAD_CHARS + TAIL_CHARS else f"{text[:HEAD_CHARS]} {text[-TAIL_CHARS:]}"


def from_embeddings(embeddings: StoredBatch, rows: pa.Table, file: IO[bytes]) -> Features:
    """Each row's newest vector, among those of the model that the embedding batch used last."""
    ids = list(_vector_ids(embeddings, ids_of(rows)))
    if (missing := ids.count(None)) > len(ids) / 2:
        raise BatchError(
            f"distill's features, {embeddings.name!r}, has no embedding for {missing:,} of {len(ids):,} "
            f"rows, such as {rows['key'][ids.index(None)].as_py()!r}. Run that batch first, on the same "
            "store and with the same `key`."
        )
    kept = _RowFile(file, _vectors(embeddings, ids))
    size = len(kept[next(index for index, id in enumerate(ids) if id is not None)])

    def read(some: Rows) -> np.ndarray[tuple[int, int], np.dtype[np.float32]]:
        # A row with no vector is all zeros. The audit covers it like any other.
        vectors = (vector if len(vector := kept[row]) == size else bytes(size) for row in some.tolist())
        return np.frombuffer(b"".join(vectors), "<f4").reshape(len(some), -1)

    return vector_features(len(rows), read)


def _vector_ids(embeddings: StoredBatch, ids: Sequence[bytes]) -> Iterator[bytes | None]:
    origins = embeddings.answers.origins()
    model = origins[max(origins)].model if origins else None
    for stripe, ours in groupby(ids, key=lambda id: id[0]):
        stored = sorted(embeddings.answers.in_stripe(stripe, "origin"), key=lambda row: row.origin)
        newest = {id[:ROW_BYTES]: id for id, origin in stored if origins[origin].model == model}
        yield from (newest.get(id[:ROW_BYTES]) for id in ours)


def _vectors(embeddings: StoredBatch, ids: Sequence[bytes | None]) -> Iterator[bytes]:
    origins = embeddings.answers.origins()
    for piece in pieces(ids):
        stored = embeddings.answers.find(list(filter(None, piece)), "origin", "reply")
        for found in (stored.get(id or b"") for id in piece):
            if found is None:
                yield b""
                continue
            if (format := FORMATS.get(name := origins[found.origin].format)) is None:
                raise unknown_format(name)
            if isinstance(vector := format.read(found.reply).content, str):
                raise BatchError(
                    f"distill's features must be an embedding_batch, and {embeddings.name!r} is not."
                )
            yield vector
