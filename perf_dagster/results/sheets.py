"""Small tables that people fill in: labelled rows and corrections."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from perf_dagster.inputs import is_path, shown_path
from perf_dagster.inputs.columns import values_of
from perf_dagster.inputs.keys import keys_of
from perf_dagster.inputs.names import ColumnNames
from perf_dagster.inputs.sources import open_source
from perf_dagster.inputs.tables import ReadOptions
from perf_dagster.records import BatchError

MAX_SHEET_ROWS = 100_000
FAULTS_SHOWN = 5

_FORMULA = re.compile(r"'*(?:\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")  # full-width signs count too


def escape_formula(text: str) -> str:
    """A CSV cell that a spreadsheet shows as text."""
    return f"'{text}" if _FORMULA.match(text) else text


def _unescape_formula(cell: Any) -> Any:
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell) else cell


class Sheet:
    """A whole table in memory, as plain Python values."""

    def __init__(self, source: object, what: str, expected: Sequence[str]) -> None:
        """`expected` are columns by which a file's header is told from a title."""
        self.label = f"{what} {shown_path(source)}" if is_path(source) else what
        self._is_csv = is_path(source) and ".csv" in str(source).lower()
        try:
            parts = open_source(source, ReadOptions(expected, (), (), None, None))
        except BatchError as error:
            note = " `encoding` is for the source alone: save this file as UTF-8." * (
                "encoding=" in str(error)
            )
            raise BatchError(f"Cannot use {what}. {error}{note}") from None
        self.names = ColumnNames(parts[0].table.names, self.label)
        self._columns: list[list[Any]] = [[] for _ in self.names.names]
        for part in parts:
            own = ColumnNames(part.table.names, part.label)
            same = list(own.names) == list(self.names.names)
            positions = range(len(own.names)) if same else [own.position(name) for name in self.names.names]
            for block in part.table.blocks(positions):
                for column, cells in zip(self._columns, block, strict=True):
                    column += map(_unescape_formula, values_of(cells)) if self._is_csv else values_of(cells)
                if len(self) > MAX_SHEET_ROWS:
                    raise BatchError(f"There are over {MAX_SHEET_ROWS:,} rows in {self.label}. Use fewer.")

    def __len__(self) -> int:
        return len(self._columns[0])

    def __getitem__(self, name: str) -> list[Any]:
        return self._columns[self.names.position(name)]

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        return pd.DataFrame({name: self[name] for name in names}, dtype=object)

    def keys(self, key_columns: Sequence[str], groups: Sequence[str] | None = None) -> list[str]:
        """Each row's key. Raises if one is blank, or is repeated among the rows of one group."""
        columns = {name: self[name] for name in key_columns}
        keys = keys_of(columns, lambda index: f"row {index + 1} of {self.label}")
        self.refuse(list(_repeats(keys, groups or [""] * len(keys))), "Keep one row for each key.")
        return keys

    def refuse(self, faults: Sequence[tuple[int, str]], way_out: str) -> None:
        """Raise if there are faults. Each has the index of its row."""
        if faults:
            lines = [f"- row {index + 1}: {fault}" for index, fault in sorted(faults)[:FAULTS_SHOWN]]
            lines += [f"- and {len(faults) - FAULTS_SHOWN:,} more"] * (len(faults) > FAULTS_SHOWN)
            raise BatchError(
                "\n".join([f"Cannot use {self.label} (row 1 is below the header):", *lines, way_out])
            )


def _repeats(keys: Sequence[str], groups: Sequence[str]) -> Iterator[tuple[int, str]]:
    firsts: dict[tuple[str, str], int] = {}
    for index, (key, group) in enumerate(zip(keys, groups, strict=True)):
        if (first := firsts.setdefault((key, group), index)) != index:
            yield index, f"the key {key} is repeated from row {first + 1}"
