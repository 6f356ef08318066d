"""A pandas dtype for lists and structs. Users' pickled tables name this module, so it must not move."""

from typing import Any

import pandas as pd
import pyarrow as pa


class NestedDtype(pd.ArrowDtype):
    """An Arrow list or struct that survives `to_parquet`.

    That method records `str(dtype)`, and `read_parquet` fails on the name of a nested `ArrowDtype`.
    Plain objects would not do: a column of nulls or of empty lists would lose its type.
    """

    def __str__(self) -> str:
        return "object"

    def construct_array_type(self) -> type[NestedArray]:
        return NestedArray


class NestedArray(pd.arrays.ArrowExtensionArray):
    @property
    def dtype(self) -> pd.ArrowDtype:
        dtype: Any = super().dtype
        return NestedDtype(dtype.pyarrow_dtype) if pa.types.is_nested(dtype.pyarrow_dtype) else dtype

    def __reduce__(self) -> tuple[Any, ...]:
        """pandas would join the chunks, which copies them, and fails past 2**31 numbers."""
        column: Any = self.__arrow_array__()
        chunks = [
            # A slice would be pickled with all of its buffers.
            pa.concat_arrays([chunk]) if chunk.get_total_buffer_size() > 2 * chunk.nbytes else chunk
            for chunk in column.chunks
        ]
        return NestedArray, (pa.chunked_array(chunks, column.type),)
