"""The columns that an Arrow schema stands for, where a writer has stored them as something else."""

import datetime as dt
import functools
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from perf_dagster.inputs.carried import ColumnType, origin_of
from perf_dagster.inputs.cells import BrokenCell, spell
from perf_dagster.inputs.columns import Column, decoded, replacing, storable

_PARQUET_INTERVAL = pa.binary(12)  # months, days and milliseconds
_VARIANT = BrokenCell("A cell holds a VARIANT, which cannot be read. Cast its column to JSON or text.")


class ArrowColumns:
    """`rows` is None if unknown. `intervals` are the paths of the Parquet columns that hold intervals."""

    def __init__(self, schema: pa.Schema, rows: int | None, intervals: Collection[str] = ()) -> None:
        self._schema = schema
        self._intervals = intervals
        self._fields = [n for n, name in enumerate(schema.names) if not name.startswith("__index_level_")]
        # pandas stores an index of evenly spaced numbers as its first, its last and its step.
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        ranges = {
            str(index["name"]): range(index["start"], index["stop"], index["step"])
            for index in indexes
            if isinstance(index, dict) and index["name"] is not None
        }
        self._ranges = [
            (name, r) for name, r in ranges.items() if len(r) == rows and name not in schema.names
        ]
        self.names: Sequence[str] = [
            *(name for name, _ in self._ranges),
            *(schema.names[n] for n in self._fields),
        ]

    def fields(self, positions: Sequence[int]) -> list[int]:
        """Which of the schema's fields hold the columns at these positions."""
        return [self._fields[n - len(self._ranges)] for n in positions if n >= len(self._ranges)]

    def column_type(self, position: int) -> ColumnType:
        if position < len(self._ranges):
            return ColumnType(pa.int64())
        field = self._schema.field(*self.fields([position]))
        if (pandas_type := _pandas_type(field)) is not None:
            return ColumnType(None, origin_of(pandas_type.to_pandas_dtype()))
        if pa.types.is_union(field.type) or _is_variant(field.type):
            return ColumnType(None)
        return ColumnType(storable(self._intervals_as_text(field)))

    def block(
        self, positions: Sequence[int], arrays: Mapping[int, Any], start: int, rows: int
    ) -> list[Column]:
        """The columns at these positions, from the arrays of their `fields`. `start` is the first row."""
        columns: list[Column] = []
        for position in positions:
            if position < len(self._ranges):
                index = self._ranges[position][1][start : start + rows]
                columns.append(pa.array(np.arange(index.start, index.stop, index.step, dtype=np.int64)))
            else:
                (field,) = self.fields([position])
                columns.append(self._meant(self._schema.field(field), arrays[field]))
        return columns

    def _meant(self, field: pa.Field, array: Any) -> Column:
        if (pandas_type := _pandas_type(field)) is not None:
            array = pa.chunked_array(array).combine_chunks() if isinstance(array, pa.ChunkedArray) else array
            array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
            stored = pandas_type.wrap_array(getattr(array, "storage", array).cast(pandas_type.storage_type))
            return list(stored.to_pandas())
        if _is_variant(field.type):
            return [_VARIANT if valid else None for valid in array.is_valid().to_pylist()]
        if (as_text := self._intervals_as_text(field)) != field.type:
            return pa.array(_with_leaves(array.to_pylist(), _interval_text), as_text)
        return decoded(array)

    def _intervals_as_text(self, field: pa.Field) -> pa.DataType:
        """A month has no fixed length, so no duration can stand for an interval."""
        in_parquet = any(f"{path}.".startswith(f"{field.name}.") for path in self._intervals)
        stored = _PARQUET_INTERVAL if in_parquet else pa.month_day_nano_interval()
        return replacing(field.type, stored.equals, pa.large_string())


def _pandas_type(field: pa.Field) -> Any:
    """The extension type of a column of Periods or Intervals, whether or not pandas has registered it yet."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if getattr(kind, "extension_name", "").startswith("pandas."):
        return kind
    metadata = field.metadata or {}
    if not metadata.get(b"ARROW:extension:name", b"").startswith(b"pandas."):
        return None
    _register_pandas_types()
    return _pandas_type(pa.ipc.read_schema(pa.schema([field]).serialize()).field(0).remove_metadata())


@functools.cache
def _register_pandas_types() -> None:
    pa.array(pd.PeriodIndex([], freq="D").array)  # pandas does it on first use


def _is_variant(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    fields = {field.name: field.type for field in kind} if pa.types.is_struct(kind) else {}
    is_binary = "binary" in str(fields.get("metadata"))
    return is_binary and set(fields) - {"typed_value"} == {"metadata", "value"}


def _with_leaves(value: Any, convert: Callable[[Any], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_with_leaves(item, convert) for item in value)
    if isinstance(value, dict):
        return {name: _with_leaves(item, convert) for name, item in value.items()}
    return convert(value)


def _interval_text(value: Any) -> Any:
    if isinstance(value, pa.MonthDayNano):
        months, rest = value.months, dt.timedelta(value.days, microseconds=value.nanoseconds // 1000)
    elif isinstance(value, bytes) and len(value) == _PARQUET_INTERVAL.byte_width:
        months, days, milliseconds = struct.unpack("<III", value)
        rest = dt.timedelta(days, milliseconds=milliseconds)
    else:
        return value
    if not months:
        return spell(rest)
    return f"{months} month{'s' * (abs(months) != 1)}" + (f", {spell(rest)}" if rest else "")
