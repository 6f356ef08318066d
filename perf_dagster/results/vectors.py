"""Columns of embeddings. Arrow moves a list one number at a time, so here a vector moves as its bytes."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa

EMBEDDING = pa.field("embedding", pa.list_(pa.float32()), nullable=False)
_WIDTH = 4


def from_bytes(vectors: Sequence[bytes]) -> pa.Array:
    return _as_lists(pa.array(vectors, pa.binary()))


def take_rows(table: pa.Table, indexes: npt.ArrayLike) -> pa.Table:
    """`table.take`, for a table that may have embeddings."""
    position = table.schema.get_field_index(EMBEDDING.name)
    if position < 0 or table.field(position) != EMBEDDING:
        return table.take(indexes)
    vectors = pa.chunked_array(map(_as_bytes, table.column(position).chunks), pa.binary()).take(indexes)
    column = pa.chunked_array(map(_as_lists, vectors.chunks), EMBEDDING.type)
    return table.remove_column(position).take(indexes).add_column(position, EMBEDDING, column)


def _as_bytes(lists: pa.Array) -> pa.Array:
    offsets = (lists.offsets.to_numpy() + lists.values.offset) * _WIDTH
    buffers = [None, pa.py_buffer(offsets), lists.values.buffers()[1] or pa.py_buffer(b"")]
    return pa.Array.from_buffers(pa.binary(), len(lists), buffers)


def _as_lists(vectors: pa.Array) -> pa.Array:
    _, offsets, data = vectors.buffers()
    ends = np.frombuffer(offsets, np.int32, len(vectors) + 1, vectors.offset * _WIDTH) // _WIDTH
    return pa.ListArray.from_arrays(ends, np.frombuffer(data, "<f4", ends[-1]))
