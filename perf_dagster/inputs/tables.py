"""One table of a source, whichever library holds it, read a block of rows at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from perf_dagster.inputs import objects
from perf_dagster.inputs.carried import ColumnType, origin_of
from perf_dagster.inputs.columns import Column, storable
from perf_dagster.records import BatchError

BLOCK_ROWS = 2_000
BLOCK_BYTES = 8_000_000


class Table(Protocol):
    """Columns are asked for by position, since names can repeat."""

    names: Sequence[str]
    is_empty: bool

    def column_type(self, position: int) -> ColumnType: ...

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]: ...


def block_rows(rows: int, size: float) -> int:
    """How many rows to turn into Python values at once, of `rows` that take `size` bytes."""
    return max(1, min(BLOCK_ROWS, int(BLOCK_BYTES * rows / max(size, 1))))


def _in_blocks(columns: Sequence[Any], rows: int, step: int = BLOCK_ROWS) -> Iterator[list[Any]]:
    for start in range(0, rows, step):
        yield [column[start : start + step] for column in columns]


class ArrowTable:
    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self.names: Sequence[str] = table.column_names
        self.rows: int = table.num_rows
        self.is_empty = not self.rows

    def column_type(self, position: int) -> ColumnType:
        column = self._table.column(position)
        return ColumnType(storable(column.type), all_null=column.null_count == self.rows)

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        columns = [self._table.column(position) for position in positions]
        size = sum(column.get_total_buffer_size() for column in columns)
        # A slice of a large table still counts all of its buffers, so the estimate has a floor.
        return _in_blocks(columns, self.rows, max(block_rows(self.rows, size), 64))


class StreamTable:
    """An Arrow stream. It can be read once, and only one of its batches is held at a time."""

    def __init__(self, stream: Any, label: str) -> None:
        self._label = label
        with self._reading():
            is_reader = isinstance(stream, pa.RecordBatchReader)
            reader = stream if is_reader else pa.RecordBatchReader.from_stream(stream)
            self._batches = (batch for batch in reader if batch.num_rows)
            self._next = next(self._batches, None)
        self._schema = reader.schema
        self.names: Sequence[str] = reader.schema.names
        self.is_empty = self._next is None

    def column_type(self, position: int) -> ColumnType:
        return ColumnType(storable(self._schema.field(position).type))

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        while self._next is not None:
            yield from ArrowTable(pa.Table.from_batches([self._next])).blocks(positions)
            with self._reading():
                self._next = next(self._batches, None)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise BatchError(f"Cannot read {self._label} as a stream of Arrow rows: {error}") from error


class ObjectTable:
    """Columns of Python values, as JSON and workbooks give them."""

    def __init__(self, names: Sequence[str], columns: Sequence[list[Any]]) -> None:
        self._columns = columns
        self.names = names
        self.rows = len(columns[0]) if columns else 0
        self.is_empty = not self.rows

    def column_type(self, position: int) -> ColumnType:
        return ColumnType(objects.arrow_type(self._columns[position], one_number_type=True))

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        return _in_blocks([self._columns[position] for position in positions], self.rows)


class PandasTable:
    def __init__(self, frame: pd.DataFrame) -> None:
        names = [str(name) for name in frame.columns]
        levels: Mapping[str, Any] = {
            str(name): frame.index.get_level_values(level)
            for level, name in enumerate(frame.index.names)
            if name is not None and str(name) not in names
        }
        self._columns = [*levels.values(), *(column for _, column in frame.items())]
        self.names: Sequence[str] = [*levels, *names]
        self.rows = len(frame)
        self.is_empty = not self.rows

    def column_type(self, position: int) -> ColumnType:
        column = self._columns[position]
        sample = column.dtype.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
        if _arrow_holds(sample.dtype):
            kind = storable(_from_pandas(sample.array[:0]).type)
        else:
            kind = objects.arrow_type(sample.tolist())
        try:
            return ColumnType(kind, origin_of(column.dtype), all_null=bool(column.isna().all()))
        except TypeError:
            return ColumnType(None)  # categories that cannot be carried: the first row says so

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        for block in _in_blocks([self._columns[position].array for position in positions], self.rows):
            yield list(map(_from_pandas, block))


def _arrow_holds(dtype: Any) -> bool:
    """Whether Arrow takes every value that a column of this dtype can have."""
    if isinstance(dtype, pd.StringDtype):
        return dtype.storage != "python"  # Python's strings can hold lone surrogates
    if isinstance(dtype, pd.SparseDtype):
        return False
    return isinstance(dtype, pd.ArrowDtype) or dtype.kind in "biufmM"


def _from_pandas(array: Any) -> Any:
    if isinstance(array, pd.Categorical):
        categories = array.categories.array
        if _arrow_holds(array.categories.dtype):
            return _from_pandas(categories).take(pa.array(array.codes, mask=array.codes < 0))
        array = categories.take(array.codes, allow_fill=True)
    if type(array) is pd.arrays.NumpyExtensionArray:
        array = np.asarray(array)
    return pa.array(array, from_pandas=True) if _arrow_holds(array.dtype) else array.tolist()


class PolarsTable:
    def __init__(self, frame: Any) -> None:
        self._columns = frame.get_columns()
        self.names: Sequence[str] = frame.columns
        self.rows: int = frame.height
        self.is_empty = not self.rows

    def column_type(self, position: int) -> ColumnType:
        column = self._columns[position]
        if _polars_only(column):
            return ColumnType(objects.arrow_type(column.to_list()))
        return ColumnType(storable(column.head(0).to_arrow().type))

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        for block in _in_blocks([self._columns[position] for position in positions], self.rows):
            yield [column.to_list() if _polars_only(column) else column.to_arrow() for column in block]


def _polars_only(column: Any) -> bool:
    return any(name in str(column.dtype) for name in ("Object", "Int128"))
