"""JSON Lines and JSON arrays. Arrow's reader is no use here: it turns text that looks like a date into one.

A file is read twice: once to learn its fields and their types, and once for its rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from perf_dagster.inputs import objects
from perf_dagster.inputs.carried import ColumnType, unified
from perf_dagster.inputs.columns import Column
from perf_dagster.inputs.files.file import SourceFile
from perf_dagster.inputs.files.json_scanner import Record, record_lists
from perf_dagster.inputs.names import fold, listed
from perf_dagster.inputs.tables import ReadOptions, in_blocks
from perf_dagster.records import BatchError

MAX_FIELDS = 2_000


class JsonTable:
    def __init__(self, file: SourceFile, options: ReadOptions) -> None:
        self._file = file
        self._options = options
        self._types: dict[str, set[pa.DataType | None]] = {}
        self._large: set[str] = set()  # fields with an integer that a float cannot hold
        self._spellings: dict[str, list[str]] = defaultdict(list)
        self._side_by_side: set[str] = set()
        first: Record = {}
        rows = 0
        for records in record_lists(file, options.encoding):
            self._survey(records)
            first, rows = first or records[0], rows + len(records)
        if rows == 1 and file.format == ".json":
            self._check_is_row(first)
        if not rows:  # JSON has no header, so a table with no rows cannot say what its columns are
            self._survey([dict.fromkeys(options.named)])
        # "Text" on some lines and "text" on the others are one column, unless a line has both.
        columns: dict[str, list[str]] = {}
        for field in self._types:
            alike = [field] if fold(field) in self._side_by_side else self._spellings[fold(field)]
            columns[alike[0]] = alike
        self._columns = list(columns.values())
        self.names: Sequence[str] = list(columns)
        self.is_empty = not rows

    def column_type(self, position: int) -> ColumnType:
        fields = self._columns[position]
        kind = unified([each for field in fields for each in self._types[field]])
        return ColumnType(None if kind == pa.float64() and self._large.intersection(fields) else kind)

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        for records in record_lists(self._file, self._options.encoding):
            yield from in_blocks([_values(records, self._columns[n]) for n in positions], len(records))

    def _survey(self, records: list[Record]) -> None:
        fields = dict.fromkeys(chain.from_iterable(records))
        if (count := len(self._types.keys() | fields)) > MAX_FIELDS:
            raise BatchError(
                f"{self._file.label} has at least {count:,} fields; the limit is {MAX_FIELDS:,}. "
                "Drop unused ones."
            )
        for field in fields:
            alike = self._spellings[fold(field)]
            if field not in self._types:
                self._types[field] = set()
                alike.append(field)
            if len(alike) > 1 and any(sum(r.get(each) is not None for each in alike) > 1 for r in records):
                self._side_by_side.add(fold(field))
            if self._options.carries(field):
                values = _values(records, [field])
                kind = objects.arrow_type(values, one_number_type=True)
                self._types[field].add(kind)
                if kind == pa.int64() and max(map(abs, filter(None, values)), default=0) > 2**53:
                    self._large.add(field)

    def _check_is_row(self, record: Record) -> None:
        """A whole table in one object, as pandas writes by default, would pass for a single row."""
        nested = [field for field, value in record.items() if isinstance(value, list | dict)]
        lacks_columns = not self._spellings.keys() >= set(map(fold, self._options.named))
        if nested and (lacks_columns or len(nested) == len(record)):
            raise BatchError(
                f"{self._file.label} holds one object with the fields {listed(list(record))}, where an array "
                'of rows should be. Save the rows alone, as in [{"id": 1}, {"id": 2}]; in pandas, with '
                'orient="records". If the object is the only row, end the name in .jsonl.'
            )


def _values(records: list[Record], spellings: Sequence[str]) -> list[Any]:
    field, *others = spellings
    values = [record.get(field) for record in records]
    if others:
        return [b if a is None else a for a, b in zip(values, _values(records, others), strict=True)]
    return values
