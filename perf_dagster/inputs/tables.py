"""One table of a source, whichever library holds it, read a block of rows at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from perf_dagster.inputs import objects
from perf_dagster.inputs.arrow_columns import ArrowColumns
from perf_dagster.inputs.carried import ColumnType
from perf_dagster.inputs.columns import Column
from perf_dagster.inputs.names import fold
from perf_dagster.records import BatchError

BLOCK_ROWS = 2_000
BLOCK_BYTES = 8_000_000


class ReadOptions(NamedTuple):
    """What a reader is told about the batch."""

    named: Sequence[str]  # the columns that it names, by which a header is told from a title
    key: Sequence[str]
    keep: Sequence[str] | None  # None for every column
    may_read: Sequence[str] | None  # likewise
    encoding: str | None

    def carries(self, name: str) -> bool:
        return self.keep is None or fold(name) in map(fold, [*self.key, *self.keep])


class Table(Protocol):
    """Columns are asked for by position, since names can repeat."""

    names: Sequence[str]
    is_empty: bool

    def column_type(self, position: int) -> ColumnType: ...

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]: ...


class Part(NamedTuple):
    label: str  # how a message names it
    table: Table


def block_rows(rows: int, size: float) -> int:
    """How many rows to turn into Python values at once, of `rows` that take `size` bytes."""
    return max(1, min(BLOCK_ROWS, int(BLOCK_BYTES * rows / max(size, 1))))


def in_blocks(columns: Sequence[Any], rows: int, step: int = BLOCK_ROWS) -> Iterator[list[Any]]:
    for start in range(0, rows, step):
        yield [column[start : start + step] for column in columns]


def _arrow_blocks(columns: ArrowColumns, table: Any, positions: Sequence[int]) -> Iterator[list[Column]]:
    arrays = {field: table.column(field) for field in columns.fields(positions)}
    size = sum(array.get_total_buffer_size() for array in arrays.values())
    # A slice of a large table still counts all of its buffers, so the estimate has a floor.
    step = max(block_rows(table.num_rows, size), 64)
    for start in range(0, table.num_rows, step):
        sliced = {field: array[start : start + step] for field, array in arrays.items()}
        yield columns.block(positions, sliced, start, min(step, table.num_rows - start))


class ArrowTable:
    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self._columns = ArrowColumns(table.schema, table.num_rows)
        self.names = self._columns.names
        self.is_empty = not table.num_rows

    def column_type(self, position: int) -> ColumnType:
        nulls = [self._table.column(field).null_count for field in self._columns.fields([position])]
        return self._columns.column_type(position)._replace(all_null=nulls == [self._table.num_rows])

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        return _arrow_blocks(self._columns, self._table, positions)


class StreamTable:
    """An Arrow stream. It can be read once, and only one of its batches is held at a time."""

    def __init__(self, stream: Any, label: str) -> None:
        self._label = label
        with self._reading():
            is_reader = isinstance(stream, pa.RecordBatchReader)
            reader = stream if is_reader else pa.RecordBatchReader.from_stream(stream)
            self._batches = (batch for batch in reader if batch.num_rows)
            self._next = next(self._batches, None)
        self._columns = ArrowColumns(reader.schema, None)
        self.names = self._columns.names
        self.is_empty = self._next is None

    def column_type(self, position: int) -> ColumnType:
        return self._columns.column_type(position)

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        while self._next is not None:
            yield from _arrow_blocks(self._columns, self._next, positions)
            with self._reading():
                self._next = next(self._batches, None)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise BatchError(f"Cannot read {self._label} as a stream of Arrow rows: {error}") from error


class WithColumns:
    """A table with more columns after its own, each of which has one value."""

    def __init__(self, table: Table, values: Mapping[str, pa.Scalar]) -> None:
        self._table = table
        self._values = dict(enumerate(values.values(), len(table.names)))
        self.names: Sequence[str] = [*table.names, *values]
        self.is_empty = table.is_empty

    def column_type(self, position: int) -> ColumnType:
        if position in self._values:
            return ColumnType(self._values[position].type)
        return self._table.column_type(position)

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        own = [position for position in positions if position not in self._values] or [0]
        for block in self._table.blocks(own):
            columns = dict(zip(own, block, strict=True))
            yield [
                columns[n] if n in columns else pa.repeat(self._values[n], len(block[0])) for n in positions
            ]


class ObjectTable:
    """Columns of Python values, as a workbook gives them."""

    def __init__(self, names: Sequence[str], columns: Sequence[list[Any]]) -> None:
        self._columns = columns
        self.names = names
        self.rows = len(columns[0]) if columns else 0
        self.is_empty = not self.rows

    def column_type(self, position: int) -> ColumnType:
        return ColumnType(objects.arrow_type(self._columns[position], one_number_type=True))

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        return in_blocks([self._columns[position] for position in positions], self.rows)
