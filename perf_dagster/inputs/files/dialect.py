"""How one delimited file is written: its delimiter, its header, and what its quotes and spaces mean."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from perf_dagster.inputs.files.header import MAX_HEADER_ROW, Header, check_header, find_header

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"  # for a file of one column, whose commas are text

_QUOTED = '"(?:[^"]*+"")*+[^"]*+"'


class Layout(NamedTuple):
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


def find_layout(top: str, named: Sequence[str], label: str) -> Layout | None:
    """None if the file is blank."""
    layouts = [layout for delimiter in DELIMITERS if (layout := _layout(top, delimiter, named))]
    if not layouts:
        return None
    layout = max(layouts, key=Layout.likelihood)
    for other in layouts:
        if other.names == layout.names:
            check_header(other.rows, other.header, named, label)
    return layout if len(layout.names) > 1 else layout._replace(delimiter=NO_DELIMITER)


def _layout(top: str, delimiter: str, named: Sequence[str]) -> Layout | None:
    lines = io.StringIO(top, newline="")
    rows, ends = [], []
    with suppress(csv.Error):  # a cell too long for this module: the header is above it
        for row in islice(csv.reader(lines, delimiter=delimiter), MAX_HEADER_ROW):
            rows.append(row)
            ends.append(lines.tell())
    if rows and top.startswith("sep="):  # Excel's hint, which is neither title nor header
        rows[0] = []
    header = find_header(rows, named)
    return header and Layout(delimiter, rows, ends, header)


class Dialect(NamedTuple):
    delimiter: str
    quoted: bool = True  # False in plain TSV, where a quote is text
    padded: bool = False  # every delimiter is followed by a space, as in `1, a`

    def whole_rows_end(self, text: str) -> int:
        """Where the last whole row ends, before any cell whose quotes are not closed as they should be."""
        if not self.quoted or '"' not in text:
            return last_line_end(text)
        starts = (
            f"(?:(?<!{self._inside})|(?<={re.escape(self.delimiter)} ))"
            if self.padded
            else f"(?<!{self._inside})"
        )
        quote = f'{starts}{_QUOTED}(?!{self._inside})|(?!{starts})"'
        rows = re.match(f'(?:[^"\r\n]*+(?:(?:{quote})[^"\r\n]*+)*+[\r\n])*+', text)
        return rows.end() if rows else 0

    def quoted_cells(self, text: str) -> Iterator[re.Match[str]]:
        """Each cell that starts with a quote. Its one group is set if it also ends with one."""
        return re.finditer(f'"(?<!{self._inside}")(?:[^"]*+"")*+[^"]*+(?:"(?!{self._inside})())?', text)

    def is_padded_throughout(self, texts: Iterable[str]) -> bool:
        allowed = f"{self.delimiter}\r\n"
        return not any(
            start.group() == self.delimiter and text[start.end() : start.end() + 1] not in allowed
            for text in texts
            for start in self._cell_starts.finditer(text)
        )

    def unpadded(self, text: str) -> str:
        return self._cell_starts.sub(r"\1\2\3", text) if self.padded else text

    @property
    def _inside(self) -> str:
        return f"[^{re.escape(self.delimiter)}\r\n]"

    @property
    def _cell_starts(self) -> re.Pattern[str]:
        return re.compile(f"(?:(^|[\r\n])|({re.escape(self.delimiter)}) ?)({_QUOTED})?")


def last_line_end(text: str) -> int:
    return max(text.rfind("\n"), text.rfind("\r")) + 1
