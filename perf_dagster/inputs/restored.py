"""Carried columns on their way out: in a DataFrame, for a database, or for Parquet."""

from typing import Any

import pandas as pd
import pyarrow as pa

from perf_dagster.inputs import objects
from perf_dagster.inputs.carried import Origin, origins_of
from perf_dagster.inputs.cells import is_missing, spell
from perf_dagster.inputs.columns import is_text
from perf_dagster.inputs.errors import RowError
from perf_dagster.inputs.nested import NestedArray

_ARROW_ARRAYS = {"arrow": pd.arrays.ArrowExtensionArray, "nested": NestedArray}


def to_frame(table: pa.Table, *, for_database: bool = False) -> pd.DataFrame:
    """Carried columns in their source's pandas dtypes, or else in dtypes that a null does not change."""
    origins, convert = origins_of(table.schema), _to_typed_series if for_database else _to_series
    series = {name: convert(table[name], origins.get(name, Origin())) for name in table.column_names}
    return pd.DataFrame(series, index=pd.RangeIndex(table.num_rows), copy=False)


def for_parquet(table: pa.Table) -> pa.Table:
    """The carried columns as pandas would write them, and as text where no one type holds a column."""
    for name, origin in origins_of(table.schema).items():
        if origin.tagged and (origin.dtype in (None, "object") or origin.categories is not None):
            column = _texts(table[name], origin)
        elif origin.tagged or origin.categories is not None:
            column = pa.array(_to_series(table[name], origin))
        else:
            continue
        table = table.set_column(table.column_names.index(name), name, column)
    return table


def for_warehouse(table: pa.Table) -> pa.Table:
    """The carried columns as text where no one type holds them, and with no type where they are blank."""
    for name, origin in origins_of(table.schema).items():
        if (origin.blank or origin.tagged) and name in table.column_names:
            column = pa.nulls(len(table)) if origin.blank else _texts(table[name], origin)
            table = table.set_column(table.column_names.index(name), name, column)
    return table


def _to_typed_series(column: pa.ChunkedArray, origin: Origin) -> Any:
    """Neither objects nor categories: a database would take their type from its first rows."""
    column = _texts(column, origin) if origin.tagged else column
    if is_text(column.type):
        return pd.Series(column.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow")))
    is_plain = origin.categories is None and origin.dtype != "object"
    series = _to_series(column, origin if is_plain else Origin())
    return pd.Series(NestedArray(column)) if series.dtype == object else series


def _texts(column: pa.ChunkedArray, origin: Origin) -> pa.Array:
    return pa.array(map(_as_text, _nullable_series(column, origin)), pa.large_string())


def _as_text(value: Any) -> str | None:
    try:
        return None if is_missing(value) else spell(value).encode().decode()
    except RowError, UnicodeEncodeError:
        return objects.dump(value)


def _to_series(column: pa.ChunkedArray, origin: Origin) -> Any:
    if origin.dtype in _ARROW_ARRAYS and origin.categories is None and not origin.tagged:
        return pd.Series(_ARROW_ARRAYS[origin.dtype](column))
    try:
        series = _nullable_series(column, origin)
    except OverflowError, ValueError:  # an infinite date, or a time with nanoseconds
        return pd.Series(NestedArray(column))
    if origin.categories is None:
        return _with_dtype(series, origin.dtype)
    categories = pd.Index(objects.load(origin.categories), dtype=object, tupleize_cols=False)
    codes = categories.get_indexer(pd.Index(series, dtype=object))
    dtype = pd.CategoricalDtype(_with_dtype(categories, origin.dtype), origin.ordered)
    return pd.Series(pd.Categorical.from_codes(codes.tolist(), dtype=dtype))


def _nullable_series(column: pa.ChunkedArray, origin: Origin) -> Any:
    kind = column.type
    if origin.tagged:
        return pd.Series([text and objects.load(text) for text in column.to_pylist()], dtype=object)
    if origin.scale is not None:
        column = column.cast(pa.decimal128(38, origin.scale))
    if origin.dtype == "object" and is_text(kind):
        return pd.Series(column.to_numpy(), dtype=object)
    if origin.dtype == "object" or pa.types.is_nested(kind):
        return pd.Series(column.to_pylist(maps_as_pydicts="lossy"), dtype=object)
    if getattr(kind, "extension_name", None) == "arrow.bool8":
        return pd.Series(column.to_pylist(), dtype="boolean")
    if pa.types.is_integer(kind):
        dtype = pd.api.types.pandas_dtype(str(kind).replace("uint", "UInt").replace("int", "Int"))
        return column.to_pandas(types_mapper=lambda _: dtype)
    return column.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)


def _with_dtype(series: Any, dtype: Any) -> Any:
    if dtype in (None, *_ARROW_ARRAYS, str(series.dtype)):
        return series
    if dtype == "str":  # by this name, pandas 2 would write each missing value as "None"
        return series.astype(dtype).where(series.notna())
    return series.astype(dtype)
