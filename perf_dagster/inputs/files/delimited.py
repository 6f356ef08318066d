"""CSV and TSV, a piece at a time. Every cell stays the text that was typed, and an empty one is missing.

Arrow parses the file for as long as it holds nothing but well-formed rows of data. From the first
piece that holds anything else, `RowReader` takes over, which is slower and can name a line.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from perf_dagster.inputs.carried import ColumnType
from perf_dagster.inputs.columns import Column
from perf_dagster.inputs.files.body import TOTAL_LABELS, Row, data_rows
from perf_dagster.inputs.files.delimited_rows import RowReader
from perf_dagster.inputs.files.dialect import Dialect, find_layout, last_line_end
from perf_dagster.inputs.files.file import SourceFile
from perf_dagster.inputs.files.header import column_name
from perf_dagster.inputs.files.text import MAX_ROW_CHARS, count_lines, row_too_long, text_pieces
from perf_dagster.inputs.tables import BLOCK_BYTES, BLOCK_ROWS, ReadOptions, in_blocks

_TOP_CHARS = 1_000_000  # in which the header must stand
_TEXT = pa.large_string()


class _Lines(NamedTuple):
    text: str
    first: int  # the number of the first
    well_quoted: bool  # they are whole rows, and every quoted cell is closed


class DelimitedTable:
    def __init__(self, file: SourceFile, options: ReadOptions) -> None:
        self._file = file
        self._encoding = options.encoding
        self.names: Sequence[str] = []
        self.is_empty = True
        top = ""
        for piece in text_pieces(file, self._encoding):
            top += piece
            if len(top) >= _TOP_CHARS:
                break
        if layout := find_layout(top, options.named, file.label):
            self._header = layout.names
            self._start = layout.ends[layout.header.row]
            self._first_line = count_lines(top[: self._start]) + 1
            self._dialect = self._find_dialect(layout.delimiter)
            self._find_columns()

    def column_type(self, position: int) -> ColumnType:
        return ColumnType(_TEXT)

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        for columns in self._pieces():
            yield from in_blocks([columns[self._kept[n]] for n in positions], len(columns[0]))

    def _find_dialect(self, delimiter: str) -> Dialect:
        """Only a padded header or a tab makes this read on, and only until the answer is known."""
        dialect = Dialect(delimiter)
        if len(self._header) > 1 and all(name.startswith(" ") for name in self._header[1:]):
            padded = Dialect(delimiter, padded=True)
            dialect = (
                padded if padded.is_padded_throughout(lines.text for lines in self._body(padded)) else dialect
            )
        if delimiter == "\t":
            texts = (dialect.unpadded(lines.text) for lines in self._body(dialect))
            quoted = any(cell.lastindex for text in texts for cell in dialect.quoted_cells(text))
            dialect = dialect._replace(quoted=quoted)
        return dialect

    def _find_columns(self) -> None:
        """A column with neither a name nor a value is none: it comes of a delimiter at each line's end."""
        unused = {n for n, name in enumerate(self._header) if not name.strip()}
        for columns in self._pieces():
            self.is_empty = False
            unused = {n for n in unused if columns[n].null_count == len(columns[n])}
            if not unused:
                break
        self._kept = [n for n in range(len(self._header)) if n not in unused]
        self.names = [column_name(self._header[n], n) for n in self._kept]

    def _body(self, dialect: Dialect) -> Iterator[_Lines]:
        """The text below the header, cut between rows where that can be told, and else between lines."""
        text, skip, line = "", self._start, self._first_line
        for piece in text_pieces(self._file, self._encoding):
            text, skip = text + piece[skip:], max(0, skip - len(piece))
            end = whole = dialect.whole_rows_end(text)
            if not end and len(text) > MAX_ROW_CHARS and not (end := last_line_end(text)):
                raise row_too_long(self._file, line)
            if end:
                rows, text = text[:end], text[end:]
                yield _Lines(rows, line, bool(whole))
                line += count_lines(rows)
        if text:
            text += "" if last_line_end(text) == len(text) else "\n"
            yield _Lines(text, line, dialect.whole_rows_end(text) == len(text))

    def _pieces(self) -> Iterator[list[Any]]:
        """Every column of the header, for one or more rows at a time."""
        body = self._body(self._dialect)
        for lines in body:
            columns = self._parse(lines.text) if lines.well_quoted else None
            if columns is None:
                rows = self._rows(chain([lines], body), lines.first)
                place = f"line {{}} of {self._file.label}"
                yield from _as_columns(data_rows(rows, self._header, self._every_row, place))
                return
            if len(columns[0]):
                yield columns

    def _rows(self, body: Iterator[_Lines], first_line: int) -> Iterator[Row]:
        reader = RowReader(self._header, self._dialect, self._file.label)
        return reader.rows((lines.text for lines in body), first_line)

    def _every_row(self) -> Iterator[Row]:
        return self._rows(self._body(self._dialect), self._first_line)

    def _parse(self, text: str) -> list[Any] | None:
        """None unless every line is certain to be data."""
        import pyarrow.csv

        if "\ufeff" in text:
            return None
        delimiter, quoted, _ = self._dialect
        data = self._dialect.unpadded(text).encode()
        names = [str(position) for position in range(len(self._header))]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter, quote_char=quoted and '"', newlines_in_values=True
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, _TEXT), null_values=[""], strings_can_be_null=True
                ),
            )
        except pa.ArrowInvalid:
            return None
        if delimiter == "\t" and quoted and _may_merge_rows(table.columns):
            return None
        return None if _may_not_be_data(table.columns, self._header) else list(table.columns)


def _may_merge_rows(columns: list[Any]) -> bool:
    import pyarrow.compute as pc

    return any(pc.any(pc.match_substring(column, "\t")).as_py() for column in columns)


def _may_not_be_data(columns: list[Any], header: Sequence[str]) -> bool:
    """Whether a row's first filled cell is missing, blank, a column's name or a label of totals."""
    import pyarrow.compute as pc

    first = reduce(lambda left, right: pc.coalesce(left, right) if left.null_count else left, columns)
    if first.null_count or pc.any(pc.utf8_is_space(first)).as_py():
        return True
    labels = pa.array([*TOTAL_LABELS, *header], _TEXT)
    short = first.filter(pc.less(pc.binary_length(first), pc.max(pc.binary_length(labels)).as_py() + 20))
    found, labels = (pc.utf8_lower(pc.utf8_trim_whitespace(texts)) for texts in (short, labels))
    return bool(pc.any(pc.is_in(found, labels)).as_py())


def _as_columns(rows: Iterator[list[str]]) -> Iterator[list[Any]]:
    while block := list(_one_block(rows)):
        yield [pa.array([cell or None for cell in column], _TEXT) for column in zip(*block, strict=True)]


def _one_block(rows: Iterator[list[str]]) -> Iterator[list[str]]:
    size = 0
    for count, row in enumerate(rows, 1):
        yield row
        size += sum(map(len, row))
        if count == BLOCK_ROWS or size >= BLOCK_BYTES:
            return
