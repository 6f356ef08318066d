"""Workbooks. A cell is the value that it holds, not the way that the sheet displays it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from perf_dagster.inputs.cells import plain, spell
from perf_dagster.inputs.files.header import MAX_HEADER_ROW, check_header, column_name, find_header
from perf_dagster.inputs.names import listed
from perf_dagster.inputs.tables import ObjectTable
from perf_dagster.records import BatchError


def read_excel(path: Path, named: Sequence[str]) -> ObjectTable:
    """The one visible sheet that has the batch's columns."""
    sheets = _visible_sheets(path)
    tops = {name: [list(map(spell, row)) for row in rows[:MAX_HEADER_ROW]] for name, rows in sheets.items()}
    headers = {name: header for name, top in tops.items() if (header := find_header(top, named))}
    if not headers:
        return ObjectTable([], [])
    most = max(header.matches for header in headers.values())
    sheet, *rivals = [name for name, header in headers.items() if header.matches == most]
    if rivals and most >= len(named):
        raise BatchError(
            f"Several sheets of {path} could be the source: {listed([sheet, *rivals])}. "
            "Hide or remove the others, or load the sheet in an asset of its own."
        )
    header = headers[sheet]
    check_header(tops[sheet], header, named, str(path))
    return _as_table(tops[sheet][header.row], sheets[sheet][header.row :])


def _visible_sheets(path: Path) -> dict[str, list[list[Any]]]:
    try:
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
    except ImportError:
        raise BatchError(f"Reading {path} needs an extra: pip install 'perf-dagster[excel]'.") from None
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            return {
                sheet.name: workbook.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python()
                for sheet in workbook.sheets_metadata
                if sheet.visible == SheetVisibleEnum.Visible
            }
    except CalamineError as error:
        raise BatchError(f"Cannot read {path} as a workbook: {error}") from error


def _as_table(header: list[str], rows_from_header: list[list[Any]]) -> ObjectTable:
    first, *below = rows_from_header
    rows = [
        row for row in below if any(str(cell).strip() for cell in row) and (row != first or len(row) == 1)
    ]
    names, columns = [], []
    for position, name in enumerate(header):
        values = [None if row[position] == "" else plain(row[position]) for row in rows]
        if name.strip() or any(value is not None for value in values):
            names.append(column_name(name, position))
            columns.append(values)
    return ObjectTable(names, columns)
