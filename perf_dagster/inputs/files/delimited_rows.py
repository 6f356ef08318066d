"""Delimited text a row at a time, for files that need a closer look than Arrow's parser gives."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from perf_dagster.inputs.files.body import Row, is_header
from perf_dagster.inputs.files.dialect import DELIMITERS, Dialect
from perf_dagster.inputs.files.text import MAX_ROW_CHARS
from perf_dagster.records import BatchError

_QUOTING_ADVICE = 'Put the whole cell in quotes, and double each quote inside it: "She said ""no""".'


class RowReader:
    """Each row has the header's width. Where another file was joined on, its header comes as a row."""

    def __init__(self, header: Sequence[str], dialect: Dialect, label: str) -> None:
        self._header = header
        self._dialect = dialect
        self._label = label
        self._header_again = _header_pattern(header)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))

    def rows(self, texts: Iterable[str], number: int) -> Iterator[Row]:
        """`number` is that of the first line."""
        lines = (line for text in texts for line in io.StringIO(self._dialect.unpadded(text), newline=""))
        for first in lines:
            taken = [first]
            cells = self._cells(taken, lines)
            fits = cells is not None and len(cells) == len(self._header)
            if (not fits or "\ufeff" in taken[-1]) and (joint := self._joint(taken[-1])):
                # A file with no last newline leaves its last row in front of the next one's header.
                start, dialect, header = joint
                yield from self.rows(["".join(taken[:-1]) + taken[-1][:start]], number)
                self._dialect = dialect
                if len(header) > 1:
                    yield number + len(taken) - 1, header
            elif cells is not None and fits:
                self._check_not_rows(taken, number)
                yield number, cells
            elif cells is None or ("".join(cells).strip(f' \t"{DELIMITERS}') and not _is_hint(first)):
                raise self._fault(taken, cells, number)
            number += len(taken)

    def _cells(self, taken: list[str], more: Iterator[str]) -> list[str] | None:
        """The row that starts with the line in `taken`, which gains its other lines. None if badly quoted."""
        if not self._dialect.quoted or '"' not in taken[0]:
            return taken[0].rstrip("\r\n").split(self._dialect.delimiter)

        def lines() -> Iterator[str]:
            yield taken[0]
            for line in more:
                taken.append(line)
                yield line

        try:
            return next(csv.reader(lines(), delimiter=self._dialect.delimiter, strict=True))
        except csv.Error:
            return None

    def _joint(self, line: str) -> tuple[int, Dialect, list[str]] | None:
        """Where in this line the header starts again, how that file is written, and its header."""
        match = self._header_again.search(line, max(0, len(line) - len(self._header_again.pattern)))
        if match is None:
            return None
        delimiter = match.groupdict().get("delimiter", self._dialect.delimiter)
        header = next(csv.reader([match.group().lstrip("\ufeff")], delimiter=delimiter))
        dialect = self._dialect if delimiter == self._dialect.delimiter else Dialect(delimiter)
        return (match.start(), dialect, header) if is_header(header, self._header) else None

    def _check_not_rows(self, taken: list[str], number: int) -> None:
        """In TSV, a quote at the start of one cell and another at the end of a later one merge rows."""
        if len(taken) > 1 and self._dialect.delimiter == "\t":
            widths = {line.count("\t") + 1 for line in taken if line.strip("\r\n")}
            if widths == {len(self._header)}:
                raise BatchError(
                    f"Cannot tell whether line {number} to line {number + len(taken) - 1} of {self._label} "
                    "are rows of their own, or one row with a quoted cell. If they are one row, save the "
                    f"file as CSV. If not, mend the cell that starts with a quote. {_QUOTING_ADVICE}"
                )

    def _fault(self, taken: list[str], cells: list[str] | None, number: int) -> BatchError:
        if cells is None:
            return BatchError(
                f"A cell on line {number} of {self._label} starts with a quote and does not end with one. "
                + _QUOTING_ADVICE
            )
        return BatchError(
            f"Line {number} of {self._label} has {len(cells)} cells where the header has "
            f"{len(self._header)}: {''.join(taken).rstrip()[:80]!r}. Put quotes around a cell that holds "
            f"{self._dialect.delimiter!r} or a line break, and remove lines that are not data."
        )


def _is_hint(line: str) -> bool:
    return bool(re.fullmatch("\ufeff?sep=.\\s*", line))


def _header_pattern(header: Sequence[str]) -> re.Pattern[str]:
    """The header at the end of a line, in any order and with any delimiter."""
    names = "|".join(re.escape(name.strip()) for name in header)
    cell = f'(?:"(?:{names})"|{names}) *'
    if len(header) == 1:
        return re.compile(f"\ufeff{cell}(?=[\r\n]*$)", re.IGNORECASE)
    others = f"(?P<delimiter>[{DELIMITERS}]) *{cell}(?:(?P=delimiter) *{cell}){{{len(header) - 2}}}"
    return re.compile(f"\ufeff?{cell}{others}(?=[\r\n]*$)", re.IGNORECASE)
