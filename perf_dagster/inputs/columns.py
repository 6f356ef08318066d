"""A stretch of one column, held by Arrow or as Python objects, and its values in Python."""

import datetime as dt
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from perf_dagster.inputs.cells import BrokenCell, plain, spell

type Column = pa.Array | pa.ChunkedArray | list[Any]

_ALWAYS_TEXT = {str, int, float, bool, Decimal, dt.date, dt.datetime, type(None)}


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


class ColumnValues:
    """A column's values, and their text, each worked out once for all that need them."""

    def __init__(self, column: Column) -> None:
        self.column = column
        self.values = values_of(column)
        # Both are None if a cell may fail or be an attachment.
        self.texts: list[str] | None = None
        self.utf8: list[bytes] | None = None
        kinds = set(map(type, self.values))
        if kinds <= _ALWAYS_TEXT:
            texts = (
                self.values if kinds == {str} else list(map(str if kinds == {int} else spell, self.values))
            )
            with suppress(UnicodeEncodeError):
                self.utf8, self.texts = list(map(str.encode, texts)), texts


def values_of(column: Column) -> list[Any]:
    """Plain Python values, with None for every kind of missing value."""
    if isinstance(column, list):
        return column if set(map(type, column)) <= {str, int} else list(map(plain, column))
    column = decoded(column)
    kind = column.type
    if is_text(kind) or (pa.types.is_integer(kind) and not column.null_count):
        values: list[Any] = column.to_numpy(zero_copy_only=False).tolist()
        return values
    if pa.types.is_float64(kind):
        return list(map(plain, column.to_numpy(zero_copy_only=False).tolist()))
    if pa.types.is_float16(kind):
        return list(map(plain, column.to_numpy(zero_copy_only=False)))
    if (as_digits := replacing(kind, pa.types.is_float32, pa.string())) != kind:
        # By way of its shortest digits, a float32 0.1 stays 0.1.
        column = column.cast(as_digits).cast(replacing(kind, pa.types.is_float32, pa.float64()))
    try:
        return list(map(plain, column.to_pylist(maps_as_pydicts="lossy")))
    except OverflowError, ValueError:
        return list(map(_value_or_broken, column))


def _value_or_broken(cell: pa.Scalar) -> Any:
    try:
        return plain(cell.as_py(maps_as_pydicts="lossy"))
    except (OverflowError, ValueError) as error:
        if pa.types.is_temporal(cell.type) and abs(cell.value) == 2 ** (cell.type.bit_width - 1) - 1:
            return "infinity" if cell.value > 0 else "-infinity"  # as databases store them
        return BrokenCell(f"A cell of type {cell.type} holds a value that Python cannot: {error}.")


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
    elif pa.types.is_dictionary(kind):
        return cell_sizes(decoded(column))
    elif "string" in str(kind) or "binary" in str(kind):
        sizes += pc.binary_length(column).fill_null(0).to_numpy()
    return sizes


def decoded(column: Any) -> Any:
    """An Arrow column without dictionary or run-end encoding."""
    if pa.types.is_run_end_encoded(column.type):
        import pyarrow.compute as pc

        return pc.run_end_decode(column)
    if not pa.types.is_dictionary(column.type):
        return column
    return column.cast(pa.dictionary(pa.int64(), storable(column.type))).cast(storable(column.type))


def storable(kind: pa.DataType) -> pa.DataType:
    """The type without the layouts that not every Arrow function or Parquet writer takes."""
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return storable(kind.value_type)
    kind = replacing(kind, pa.types.is_string_view, pa.large_string())
    return replacing(kind, pa.types.is_binary_view, pa.large_binary())


def without_nulls(kind: pa.DataType) -> pa.DataType:
    """The type with text wherever no value has shown what it should be."""
    return replacing(kind, pa.types.is_null, pa.large_string())


def replacing(kind: pa.DataType, matches: Callable[[Any], bool], substitute: pa.DataType) -> pa.DataType:
    def inner(field: pa.Field) -> pa.Field:
        return field.with_type(replacing(field.type, matches, substitute))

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
