"""Our columns in pandas, in dtypes that never depend on the values."""

from typing import Any

import pandas as pd
import pyarrow as pa

_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.float64(): pd.Float64Dtype(), pa.bool_(): pd.BooleanDtype()}


class NestedDtype(pd.ArrowDtype):
    """An Arrow list or struct that survives `to_parquet`.

    That method records `str(dtype)`, and `read_parquet` fails on the name of a nested `ArrowDtype`.
    Plain objects would not do: a column of nulls or of empty lists would lose its type.
    """

    def __str__(self) -> str:
        return "object"

    def construct_array_type(self) -> type["NestedArray"]:
        return NestedArray


class NestedArray(pd.arrays.ArrowExtensionArray):
    @property
    def dtype(self) -> pd.ArrowDtype:
        dtype: Any = super().dtype
        return NestedDtype(dtype.pyarrow_dtype) if pa.types.is_nested(dtype.pyarrow_dtype) else dtype


def to_series(column: pa.ChunkedArray, field: pa.Field) -> Any:
    if pa.types.is_nested(field.type):
        return pd.Series(NestedArray(column))
    dtypes = {pa.string(): pd.StringDtype("pyarrow"), pa.date32(): pd.ArrowDtype(pa.date32())}
    return column.to_pandas(types_mapper=(dtypes | _NULLABLE if field.nullable else dtypes).get)
