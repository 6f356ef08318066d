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
