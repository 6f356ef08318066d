"""A stretch of one column, held by Arrow or as Python objects, and its values in Python."""

from collections.abc import Callable
from typing import Any, TypeAlias

import pyarrow as pa

from perf_dagster.inputs.cells import plain

Column: TypeAlias = "pa.Array | pa.ChunkedArray | list[Any]"


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def values_of(column: Column) -> list[Any]:
    """Plain Python values, with None for every kind of missing value."""
    if isinstance(column, list):
        return column if set(map(type, column)) == {str} else list(map(plain, column))
    column = decoded(column)
    kind = column.type
    if is_text(kind) or (pa.types.is_integer(kind) and not column.null_count):
        values: list[Any] = column.to_numpy(zero_copy_only=False).tolist()
        return values
    if (as_digits := _replacing(kind, pa.types.is_float32, pa.string())) != kind:
        # By way of its shortest digits, a float32 0.1 stays 0.1.
        column = column.cast(as_digits).cast(_replacing(kind, pa.types.is_float32, pa.float64()))
    return list(map(plain, column.to_pylist(maps_as_pydicts="lossy")))


def decoded(column: Any) -> Any:
    """An Arrow column without dictionary encoding."""
    if not pa.types.is_dictionary(column.type):
        return column
    return column.cast(pa.dictionary(pa.int64(), storable(column.type))).cast(storable(column.type))


def storable(kind: pa.DataType) -> pa.DataType:
    """The type without the layouts that not every Arrow function or Parquet writer takes."""
    if pa.types.is_dictionary(kind):
        return storable(kind.value_type)
    kind = _replacing(kind, pa.types.is_string_view, pa.large_string())
    return _replacing(kind, pa.types.is_binary_view, pa.large_binary())


def without_nulls(kind: pa.DataType) -> pa.DataType:
    """The type with text wherever no value has shown what it should be."""
    return _replacing(kind, pa.types.is_null, pa.large_string())


def _replacing(kind: pa.DataType, matches: Callable[[Any], bool], substitute: pa.DataType) -> pa.DataType:
    def inner(field: pa.Field) -> pa.Field:
        return field.with_type(_replacing(field.type, matches, substitute))

    if pa.types.is_struct(kind):
        return pa.struct([inner(field) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field), kind.keys_sorted)
    if pa.types.is_list(kind):
        return pa.list_(inner(kind.value_field))
    if pa.types.is_large_list(kind):
        return pa.large_list(inner(kind.value_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(inner(kind.value_field), kind.list_size)
    return substitute if matches(kind) else kind
