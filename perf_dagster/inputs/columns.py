"""A stretch of one column, held by Arrow or as Python objects, and its values in Python."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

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


def cell_sizes(column: Any) -> NDArray[np.int64]:
    """About how many bytes each cell of an Arrow column takes. It depends on the values alone."""
    import pyarrow.compute as pc

    if isinstance(column, pa.ChunkedArray):
        return np.concatenate([np.zeros(0, np.int64), *map(cell_sizes, column.chunks)])
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return cell_sizes(column.storage)
    if pa.types.is_map(kind):
        return cell_sizes(column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    sizes = np.full(len(column), 8, np.int64)
    if pa.types.is_struct(kind):
        sizes += sum(map(cell_sizes, column.flatten()))
    elif hasattr(column, "flatten"):  # every kind of list
        ends = pc.list_value_length(column).fill_null(0).to_numpy().cumsum()
        sizes += np.diff(np.append(0, cell_sizes(column.flatten()).cumsum())[np.append(0, ends)])
    elif "string" in str(kind) or "binary" in str(kind):
        sizes += pc.binary_length(decoded(column)).fill_null(0).to_numpy()
    return sizes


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
