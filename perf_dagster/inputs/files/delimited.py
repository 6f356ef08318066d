"""CSV and TSV. Every cell stays the text that was typed, and an empty one is missing."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from perf_dagster.inputs.files.header import MAX_HEADER_ROW, Header, check_header, column_name, find_header
from perf_dagster.inputs.files.text import line_at, read_text
from perf_dagster.inputs.tables import ArrowTable
from perf_dagster.records import BatchError

MAX_ROW_BYTES = 32_000_000

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # for a file of one column, whose commas are text
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class _Layout(NamedTuple):
    """The top of the file as one delimiter splits it."""

    delimiter: str
    rows: list[list[str]]
    ends: list[int]  # where each row ends in the text
    header: Header

    @property
    def names(self) -> list[str]:
        return self.rows[self.header.row]

    def likelihood(self) -> tuple[Any, ...]:
        if self.header.matches:
            return tuple(self.header)
        below = [row for row in self.rows[self.header.row :] if "".join(row).strip()]
        is_split = len(self.names) > 1
        is_regular = is_split and all(len(row) == len(self.names) for row in below)
        return 0, is_regular and len(below) > 1, self.header.rank, self.header.filled


def read_delimited(path: Path, named: Sequence[str]) -> ArrowTable:
    text = read_text(path)
    layouts = [layout for delimiter in _DELIMITERS if (layout := _layout(text, delimiter, named))]
    if not layouts:
        return ArrowTable(pa.table({}))
    layout = max(layouts, key=_Layout.likelihood)
    for other in layouts:
        if other.names == layout.names:
            check_header(other.rows, other.header, named, str(path))
    delimiter = layout.delimiter if len(layout.names) > 1 else _NO_DELIMITER
    start = layout.ends[layout.header.row]
    if _LINE.match(text, start) is None:
        return ArrowTable(
            _tidied(
                pa.table([pa.array([], pa.large_string())] * len(layout.names), layout.names), layout.names
            )
        )
    if len(layout.names) > 1 and all(name.startswith(" ") for name in layout.names[1:]):
        text = text[: start - 1] + _without_padding(text[start - 1 :], delimiter)
    quoted = _uses_quotes(path, text, start, delimiter)
    table = _parse(path, text, start, delimiter, len(layout.names), quoted=quoted)
    return ArrowTable(_tidied(table, layout.names))


def _layout(text: str, delimiter: str, named: Sequence[str]) -> _Layout | None:
    end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(text):
            end = line.end()
            yield line.group()

    rows, ends = [], []
    with suppress(csv.Error):  # a cell too long for this module: the header is above it
        for row in islice(csv.reader(lines(), delimiter=delimiter), MAX_HEADER_ROW):
            rows.append(row)
            ends.append(end)
    if rows and text.startswith("sep="):  # Excel's hint, which is neither title nor header
        rows[0] = []
    header = find_header(rows, named)
    return header and _Layout(delimiter, rows, ends, header)


def _without_padding(text: str, delimiter: str) -> str:
    """Where every delimiter is followed by a space, as in `1, a`, the space is part of the delimiter."""
    mark = re.escape(delimiter)
    cell_start = re.compile(f'(?:([\r\n])|({mark}) ?)("[^"]*(?:""[^"]*)*")?')
    for start in cell_start.finditer(text):
        if start.group() == delimiter and text[start.end() : start.end() + 1] not in f"{delimiter}\r\n":
            return text
    return cell_start.sub(r"\1\2\3", text)


def _uses_quotes(path: Path, text: str, start: int, delimiter: str) -> bool:
    """Check the quoting, because Arrow would drop a stray quote, or let it swallow the rows after it."""
    inside = f"[^{re.escape(delimiter)}\\r\\n]"
    quoted_cell = re.compile(f'"(?<!{inside}")[^"]*(?:""[^"]*)*(?:"(?!{inside})())?')
    stray, any_closed = None, False
    for cell in quoted_cell.finditer(text, start):
        if cell.lastindex:
            any_closed = True
        elif stray is None:
            stray = cell.start()
    if stray is None:
        return True
    if delimiter == "\t" and not any_closed:
        return False  # plain TSV, in which a quote is text
    raise BatchError(
        f"A cell on line {line_at(text, stray)} of {path} starts with a quote and does not end with one. "
        'Put the whole cell in quotes, and double each quote inside it: "She said ""no""".'
    )


def _parse(path: Path, text: str, start: int, delimiter: str, width: int, *, quoted: bool) -> pa.Table:
    import pyarrow.csv

    ragged = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(f' \t"{delimiter}'):
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(position) for position in range(width)]
    try:
        return pyarrow.csv.read_csv(
            # From the header's line end, or Arrow would take a first U+FEFF for a byte-order mark.
            pa.BufferReader(text[start - 1 :].encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=MAX_ROW_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char=quoted and '"',
                newlines_in_values=True,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
    row = ragged[0]
    found = re.compile(f"(?<=[\r\n]){re.escape(row.text)}(?![^\r\n])").search(text, start)
    raise BatchError(
        f"Line {line_at(text, found.start() if found else start)} of {path} has {row.actual_columns} cells "
        f"where the header has {width}: {row.text[:80]!r}. Put quotes around a cell that holds "
        f"{delimiter!r} or a line break, and remove lines that are not data."
    )


def _tidied(table: pa.Table, header: Sequence[str]) -> pa.Table:
    """The table under its names, less empty rows, repeats of the header, and empty unnamed columns."""
    import pyarrow.compute as pc

    def every(tests: Iterator[Any]) -> Any:
        return reduce(pc.and_, (test.fill_null(True) for test in tests))

    unwanted = every(pc.utf8_is_space(column) for column in table.columns)
    if sum(map(bool, header)) > 1:  # files that were joined end to end
        pairs = zip(table.columns, header, strict=True)
        repeats = every(pc.equal(column, name).fill_null(not name) for column, name in pairs)
        unwanted = pc.or_(unwanted, repeats)
    if pc.any(unwanted).as_py():
        table = table.filter(pc.invert(unwanted))
    kept = [n for n, name in enumerate(header) if name.strip() or table[n].null_count < len(table)]
    return table.select(kept).rename_columns([column_name(header[n], n) for n in kept])
