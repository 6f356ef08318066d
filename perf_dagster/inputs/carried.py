"""The key and `keep` columns on their way through the store, and back into a DataFrame."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import pandas as pd
import pyarrow as pa

from perf_dagster.inputs import objects
from perf_dagster.inputs.cells import is_missing, spell
from perf_dagster.inputs.columns import Column, decoded, is_text, without_nulls
from perf_dagster.inputs.errors import RowError
from perf_dagster.inputs.nested import NestedArray, NestedDtype
from perf_dagster.records import BatchError

_METADATA_KEY = b"perf_dagster.columns"
_ARROW_ARRAYS = {"arrow": pd.arrays.ArrowExtensionArray, "nested": NestedArray}


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the Arrow type does not say about a column."""

    dtype: str | None = None  # in pandas; of the categories, for a categorical
    categories: str | None = None
    ordered: bool = False
    tagged: bool = False  # each value is JSON text, because no one Arrow type holds them all


class ColumnType(NamedTuple):
    arrow: pa.DataType | None  # None where no type fits
    origin: Origin = Origin()
    all_null: bool = False


def origin_of(dtype: Any) -> Origin:
    if isinstance(dtype, pd.CategoricalDtype):
        categories = objects.dump(dtype.categories.tolist())
        return Origin(origin_of(dtype.categories.dtype).dtype, categories, bool(dtype.ordered))
    if isinstance(dtype, pd.ArrowDtype):
        return Origin("nested" if isinstance(dtype, NestedDtype) else "arrow")
    return Origin(f"string[{dtype.storage}]" if dtype.name == "string" else str(dtype))


class Carrier:
    """Gives the carried columns of every part of a source one schema."""

    def __init__(self, types: Mapping[str, Sequence[ColumnType]]) -> None:
        self._types = {name: _common_type(each) for name, each in types.items()}
        origins = {name: each.origin for name, each in self._types.items()}
        self.schema = pa.schema(
            [(name, each.arrow) for name, each in self._types.items()],
            metadata={_METADATA_KEY: msgspec.json.encode(origins)},
        )

    def table(self, columns: Mapping[str, Column]) -> pa.Table:
        return pa.table([self._array(name, columns[name]) for name in self._types], schema=self.schema)

    def _array(self, name: str, column: Column) -> Any:
        kind, origin, _ = self._types[name]
        try:
            if origin.tagged:
                values = map(objects.native, column if isinstance(column, list) else column.to_pylist())
                return pa.array([None if value is None else objects.dump(value) for value in values], kind)
            if isinstance(column, list):
                return pa.array(list(map(objects.native, column)), kind)
            return pa.nulls(len(column), kind) if _all_null(column) else decoded(column).cast(kind)
        except (pa.ArrowException, TypeError, RecursionError) as error:
            raise BatchError(
                f"Column {name!r} cannot be carried into the result: {error}. "
                "Convert it to text or numbers, or leave it out of `keep`."
            ) from error


def _all_null(column: Any) -> bool:
    return bool(column.null_count == len(column))


def _common_type(types: Sequence[ColumnType]) -> ColumnType:
    # A part in which the column is all null says nothing about its type.
    types = [each for each in types if not each.all_null and each.arrow != pa.null()] or types
    origins = {each.origin for each in types}
    origin = origins.pop() if len(origins) == 1 else Origin()
    if all(each.arrow is not None for each in types):
        schemas = [pa.schema([("column", each.arrow)]) for each in types]
        try:
            unified = pa.unify_schemas(schemas, promote_options="permissive")
            return ColumnType(without_nulls(unified.types[0]), origin)
        except pa.ArrowException:
            pass
    return ColumnType(pa.large_string(), msgspec.structs.replace(origin, tagged=True))


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Carried columns in their source's pandas dtypes, or else in dtypes that a null does not change."""
    origins = _origins(table)
    series = {name: _to_series(table[name], origins.get(name, Origin())) for name in table.column_names}
    return pd.DataFrame(series, index=pd.RangeIndex(table.num_rows), copy=False)


def carried_names(table: pa.Table) -> list[str]:
    """The columns of this table that came from the source."""
    return [name for name in _origins(table) if name in table.column_names]


def for_parquet(table: pa.Table) -> pa.Table:
    """The carried columns as pandas would write them, and as text where no one type holds a column."""
    for name, origin in _origins(table).items():
        if origin.tagged or origin.categories is not None:
            series = _to_series(table[name], origin)
            if origin.tagged and origin.dtype in (None, "object"):
                column = pa.array(map(_as_text, series), pa.large_string())
            else:
                column = pa.array(series)
            table = table.set_column(table.column_names.index(name), name, column)
    return table


def _as_text(value: Any) -> str | None:
    try:
        return None if is_missing(value) else spell(value).encode().decode()
    except (RowError, UnicodeEncodeError):
        return objects.dump(value)


def _origins(table: pa.Table) -> dict[str, Origin]:
    metadata = (table.schema.metadata or {}).get(_METADATA_KEY, b"{}")
    return msgspec.json.decode(metadata, type=dict[str, Origin])


def _to_series(column: pa.ChunkedArray, origin: Origin) -> Any:
    if origin.dtype in _ARROW_ARRAYS and origin.categories is None and not origin.tagged:
        return pd.Series(_ARROW_ARRAYS[origin.dtype](column))
    series = _nullable_series(column, origin)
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
    if origin.dtype == "object" and is_text(kind):
        return pd.Series(column.to_numpy(), dtype=object)
    if origin.dtype == "object" or pa.types.is_nested(kind):
        return pd.Series(column.to_pylist(maps_as_pydicts="lossy"), dtype=object)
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
