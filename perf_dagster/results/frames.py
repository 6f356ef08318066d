"""Our columns in pandas, in dtypes that never depend on the values."""

from typing import Any

import pandas as pd
import pyarrow as pa

from perf_dagster.inputs.nested import NestedArray

_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.float64(): pd.Float64Dtype(), pa.bool_(): pd.BooleanDtype()}


def to_series(column: pa.ChunkedArray, field: pa.Field) -> Any:
    if pa.types.is_nested(field.type):
        return pd.Series(NestedArray(column))
    dtypes = {pa.string(): pd.StringDtype("pyarrow"), pa.date32(): pd.ArrowDtype(pa.date32())}
    return column.to_pandas(types_mapper=(dtypes | _NULLABLE if field.nullable else dtypes).get)
