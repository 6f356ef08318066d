"""Prompt functions: the row that they are given, and what becomes of what they return or raise."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from perf_dagster.inputs.cells import BrokenCell
from perf_dagster.inputs.columns import Column, ColumnValues
from perf_dagster.inputs.digests import column_entries, file_entries, row_digest
from perf_dagster.inputs.errors import RowError
from perf_dagster.inputs.messages import Rendered, WithFiles, encode_prompt
from perf_dagster.inputs.names import ColumnNames
from perf_dagster.records import BatchError

type PromptFunction = Callable[[Mapping[str, Any]], Any]


class _NoColumn(KeyError):
    """A KeyError, so that `row.get` and `in` work, whose message reads as a sentence."""

    def __str__(self) -> str:
        return str(self.args[0])


class FunctionColumns(dict[str, list[Any]]):
    """Columns by any spelling of their names, turned into Python values only when first asked for."""

    def __init__(self, names: ColumnNames, columns: Mapping[int, Column]) -> None:
        self.names = names
        self._columns = columns
        self._absent: dict[str, str] = {}
        self.read: dict[str, ColumnValues] = {}
        self.entries: dict[str, list[bytes]] = {}  # for the digests of the rows' inputs

    def __missing__(self, name: str) -> list[Any]:
        if name in self._absent:
            raise _NoColumn(self._absent[name])
        try:
            position = self.names.position(str(name))
        except BatchError as error:
            if str(name) in self.names:
                raise  # ambiguous, which `row.get` must not take for absent
            self._absent[name] = str(error)
            raise _NoColumn(str(error)) from None
        column = self.read[self.names.names[position]] = ColumnValues(self._columns[position])
        self.entries[name] = column_entries(str(name), column)  # before a function can alter a cell
        self[name] = column.values
        return column.values


class _Row(Mapping[str, Any]):
    __slots__ = ("_entries", "_index", "_values", "broken")

    def __init__(self, values: FunctionColumns, index: int, entries: list[bytes]) -> None:
        self._entries = entries
        self._values = values
        self._index = index
        self.broken: BrokenCell | None = None

    def __getitem__(self, name: str) -> Any:
        value = self._values[name][self._index]
        self._entries.append(self._values.entries[name][self._index])
        if type(value) is BrokenCell:
            self.broken = value
            raise value.error()
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._values.names.names)

    def __len__(self) -> int:
        return len(self._values.names.names)

    def __repr__(self) -> str:
        return repr(dict(self))


def render_with(
    function: PromptFunction, values: FunctionColumns, rows: int, inputs: list[bytes]
) -> Iterator[Rendered]:
    """Each row's prompt. The digest of what the function read for it is added to `inputs`."""
    for index in range(rows):
        entries: list[bytes] = []
        row = _Row(values, index, entries)
        rendered: Rendered
        try:
            rendered = encode_prompt(_call(function, row))
        except RowError as error:
            rendered = error.problem
        if row.broken:  # even if the function caught the error
            rendered = row.broken.error().problem
        elif isinstance(rendered, WithFiles):
            entries += file_entries(rendered.files)
        inputs.append(row_digest(entries))
        yield rendered


def _call(function: PromptFunction, row: _Row) -> object:
    try:
        return function(row)
    except Exception as error:
        kind = "KeyError" if isinstance(error, _NoColumn) else type(error).__name__
        raise RowError("prompt function raised", f"The prompt function raised {kind}: {error}") from error
