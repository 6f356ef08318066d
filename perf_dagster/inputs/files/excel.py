"""Workbooks. A cell is the value that it holds, not the way that the sheet displays it."""

import datetime as dt
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from perf_dagster.inputs import objects
from perf_dagster.inputs.carried import ColumnType
from perf_dagster.inputs.cells import BrokenCell, plain, spell
from perf_dagster.inputs.files.body import data_rows
from perf_dagster.inputs.files.file import SourceFile
from perf_dagster.inputs.files.formulas import column_letters, unsaved_formulas
from perf_dagster.inputs.files.header import MAX_HEADER_ROW, Header, check_header, column_name, find_header
from perf_dagster.inputs.names import fold, listed
from perf_dagster.inputs.tables import ObjectTable, ReadOptions
from perf_dagster.records import BatchError

_NO_VALUE = "a formula with no saved value. Open the workbook in a spreadsheet program and save it"


class _Sheet(NamedTuple):
    name: str
    rows: list[list[Any]]
    first_row: int  # where `rows` stands on the sheet, counted from 0
    first_column: int

    def top(self) -> list[list[str]]:
        return [[spell(getattr(cell, "value", cell)) for cell in row] for row in self.rows[:MAX_HEADER_ROW]]


class SheetTable(ObjectTable):
    """A sheet has one type for numbers and one for dates, so 10 and a midnight do not make a narrower one."""

    def __init__(self, names: Sequence[str], columns: Sequence[list[Any]], key: Sequence[str]) -> None:
        super().__init__(names, columns)
        self._key = set(map(fold, key))

    def column_type(self, position: int) -> ColumnType:
        values = self._columns[position]
        kinds = set(map(type, values)) - {type(None), BrokenCell}
        is_key = fold(self.names[position]) in self._key
        if kinds == {dt.date, dt.datetime} or (kinds == {dt.date} and not is_key):
            return ColumnType(pa.timestamp("us"))
        kind = objects.arrow_type(values, one_number_type=True)
        return ColumnType(pa.float64() if kind == pa.int64() and not is_key else kind)


def read_excel(file: SourceFile, options: ReadOptions) -> ObjectTable:
    """The one visible sheet that has the batch's columns."""
    with file.seekable() as content:
        sheets = _visible_sheets(content, file.label)
        found = [(sheet, header) for sheet in sheets if (header := find_header(sheet.top(), options.named))]
        if not found:
            return ObjectTable([], [])
        sheet, header = _likeliest(found, options.named, file.label)
        names = sheet.top()[header.row]
        check_header(sheet.top(), header, options.named, file.label)
        _mark_errors(sheet, file.label)
        if file.format in (".xlsx", ".xlsm"):
            for row, column in unsaved_formulas(content, sheet.name):
                _mark(sheet, row, column, _NO_VALUE, file.label)
    below = list(enumerate(sheet.rows, sheet.first_row + 1))[header.row + 1 :]
    rows = list(data_rows(below, names, lambda: below, f"row {{}} of {file.label}"))
    return _as_table(names, rows, options.key)


def _visible_sheets(content: Any, label: str) -> list[_Sheet]:
    try:
        from python_calamine import CalamineWorkbook, SheetVisibleEnum
    except ImportError:
        raise BatchError(f"Reading {label} needs an extra: pip install 'perf-dagster[excel]'.") from None
    with CalamineWorkbook.from_filelike(content) as workbook:
        names = [each.name for each in workbook.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        return [_Sheet(s.name, s.to_python(preserve_errors=True), *(s.start or (0, 0))) for s in sheets]


def _likeliest(found: list[tuple[_Sheet, Header]], named: Sequence[str], label: str) -> tuple[_Sheet, Header]:
    most = max(header.matches for _, header in found)
    best = [(sheet, header) for sheet, header in found if header.matches == most]
    if len(best) > 1 and most >= len(named):
        raise BatchError(
            f"Several sheets of {label} could be the source: {listed([sheet.name for sheet, _ in best])}. "
            "Hide or remove the others, or load the sheet in an asset of its own."
        )
    return best[0]


def _mark_errors(sheet: _Sheet, label: str) -> None:
    from python_calamine import CellError

    for row, cells in enumerate(sheet.rows, sheet.first_row):
        for column, cell in enumerate(cells, sheet.first_column):
            if isinstance(cell, CellError):
                _mark(sheet, row, column, f"the error {cell.value}. Mend or clear the cell", label)


def _mark(sheet: _Sheet, row: int, column: int, fault: str, label: str) -> None:
    """Put a BrokenCell at this place on the sheet, which may be below the last row that has a value."""
    down, across, width = row - sheet.first_row, column - sheet.first_column, len(sheet.rows[0])
    if down >= 0 and 0 <= across < width:
        sheet.rows.extend([""] * width for _ in range(len(sheet.rows), down + 1))
        address = f"{column_letters(column)}{row + 1}"
        sheet.rows[down][across] = BrokenCell(
            f"Cell {address} of sheet {sheet.name!r} in {label} holds {fault}."
        )


def _as_table(header: list[str], rows: list[list[Any]], key: Sequence[str]) -> SheetTable:
    names, columns = [], []
    for position, name in enumerate(header):
        values = [None if row[position] == "" else plain(row[position]) for row in rows]
        if name.strip() or any(value is not None for value in values):
            names.append(column_name(name, position))
            columns.append(values)
    return SheetTable(names, columns, key)
