"""A table's column of answer ids, in the forms that are quick to work on."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from perf_dagster.store.answers import ID_BYTES


def ids_of(table: pa.Table) -> list[bytes]:
    """`to_pylist` takes thirty times as long on bytes of a fixed size."""
    ids: list[bytes] = table["id"].to_numpy().tolist()
    return ids


def id_bytes(table: pa.Table) -> npt.NDArray[np.uint8]:
    """One id to a row of the matrix. Column 0 is the stripe."""
    if not len(table):
        return np.zeros((0, ID_BYTES), np.uint8)
    ids = table["id"].combine_chunks()
    flat = np.frombuffer(ids.buffers()[1], np.uint8, len(ids) * ID_BYTES, ids.offset * ID_BYTES)
    return flat.reshape(-1, ID_BYTES)
