"""Prompt templates: Python's format syntax, where a field is a whole column name."""

import datetime as dt
import string
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from perf_dagster.inputs.attachments import attachments_in
from perf_dagster.inputs.cells import spell
from perf_dagster.inputs.digests import cell_identity, column_entries, row_digests
from perf_dagster.inputs.errors import RowError
from perf_dagster.inputs.keys import digest
from perf_dagster.inputs.messages import Rendered, encode_prompt, encode_text
from perf_dagster.inputs.names import fold, listed
from perf_dagster.records import BatchError, Problem

_ALWAYS_TEXT = {str, int, float, bool, Decimal, dt.date, dt.datetime, type(None)}
_BRACES_HINT = "For a literal brace, as in a JSON example, write {{ or }}."


class _Field(NamedTuple):
    column: str
    conversion: str | None
    format_spec: str

    def texts(self, values: list[Any]) -> list[str] | None:
        """A whole column's text at once, unless a cell may fail or be an attachment."""
        kinds = set(map(type, values))
        if self.conversion or self.format_spec or not kinds <= _ALWAYS_TEXT:
            return None
        return values if kinds == {str} else list(map(spell, values))

    def text(self, value: Any) -> str:
        if value is None:
            return ""
        if self.conversion:
            quote = {"r": repr, "a": ascii, "s": str}[self.conversion]
            value = quote(value) if isinstance(value, str) else spell(value)
        return self._formatted(value) if self.format_spec else spell(value)

    def _formatted(self, value: Any) -> str:
        if isinstance(value, dt.date | dt.time) and "%" in self.format_spec:
            return format(value, self.format_spec)
        if not isinstance(value, int | float | Decimal):
            value = spell(value)
        with suppress(ValueError):
            return format(value, self.format_spec)
        # A text file holds its numbers and dates as text, and a whole float has become an int.
        readings: list[Callable[[str], Any]] = [int, float]
        if "%" in self.format_spec[:-1]:
            readings.append(dt.datetime.fromisoformat)
        for read in readings:
            with suppress(ValueError):
                return format(read(spell(value)), self.format_spec)
        raise RowError(
            "unusable value",
            f"The format {self.format_spec!r} does not suit {spell(value)[:50]!r} in column {self.column!r}.",
        )


class Template:
    def __init__(self, text: str) -> None:
        self._pieces = list(_parse(text))
        self._fields = [piece for piece in self._pieces if isinstance(piece, _Field)]
        if not self._fields:
            raise BatchError(
                "The prompt names no column, so every row would ask the same. Put a column's name in "
                'braces, as in "Classify: {text}", and do not write the prompt as an f-string.'
            )
        self.columns = tuple(dict.fromkeys(field.column for field in self._fields))
        self._pattern = "".join(
            "%s" if isinstance(piece, _Field) else piece.replace("%", "%%") for piece in self._pieces
        )
        self._blank = Problem("blank prompt", f"Every prompt field is blank: {listed(self.columns)}.")

    def render(self, values: Mapping[str, list[Any]]) -> Iterator[Rendered]:
        """Each row's prompt, from the plain values of its columns."""
        columns = [values[field.column] for field in self._fields]
        texts = list(map(_Field.texts, self._fields, columns))
        spelt = [column for column in texts if column is not None]
        verbatim = len(spelt) == len(columns)
        for cells in zip(*(spelt if verbatim else columns), strict=True):
            try:
                if verbatim:
                    yield encode_text(self._pattern % cells) if any(map(str.strip, cells)) else self._blank
                else:
                    yield self._render_row(cells)
            except RowError as error:
                yield error.problem

    def _render_row(self, cells: tuple[Any, ...]) -> Rendered:
        if all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells):
            return self._blank
        if any(map(attachments_in, cells)):
            return encode_prompt(self._parts(cells))
        return encode_text(self._pattern % tuple(map(_Field.text, self._fields, cells)))

    def _parts(self, cells: tuple[Any, ...]) -> list[Any]:
        remaining = iter(cells)
        filled: list[Any] = []
        for piece in self._pieces:
            if isinstance(piece, str):
                filled.append(piece)
            else:
                cell = next(remaining)
                filled += attachments_in(cell) or [piece.text(cell)]
        parts: list[Any] = []
        for is_text, run in groupby(filled, key=lambda each: isinstance(each, str)):
            pieces = list(run)
            parts += ["".join(pieces)] if is_text else pieces
        return parts

    def inputs(self, values: Mapping[str, list[Any]]) -> list[bytes]:
        distinct = {fold(name): name for name in sorted(self.columns)}.values()
        return row_digests([column_entries(name, values[name]) for name in distinct])

    def digests(self, values: Mapping[str, list[Any]]) -> list[bytes]:
        """What each row's key is made from: its field values, whatever the template's wording."""
        by_name = {fold(name): values[name] for name in sorted(self.columns)}
        columns = [map(cell_identity, by_name[name]) for name in sorted(by_name)]
        return [digest(msgspec.msgpack.encode(cells)) for cells in zip(*columns, strict=True)]


def _parse(text: str) -> Iterator[str | _Field]:
    try:
        text.encode()
        parsed = list(string.Formatter().parse(text))
    except ValueError as error:
        raise BatchError(f"The prompt template is broken: {error}. {_BRACES_HINT}") from None
    for literal, name, format_spec, conversion in parsed:
        yield literal
        if name is None:
            continue
        field = _Field(name, conversion, format_spec or "")
        if fault := _fault_of(field):
            raise BatchError(f"The prompt template's field {{{name}}} {fault}. {_BRACES_HINT}")
        yield field


def _fault_of(field: _Field) -> str | None:
    if not field.column.strip():
        return "names no column"
    if field.column.strip()[0] in "\"'" and field.format_spec:
        return "looks like JSON"
    if field.conversion not in (None, "r", "s", "a"):
        return "has a conversion other than !r, !s or !a"
    if "{" in field.format_spec:
        return "has a field inside its format"
    if "%" in field.format_spec:
        return None  # a date's format, which can be any text
    for example in ("", 0, 0.0):
        with suppress(ValueError):
            format(example, field.format_spec)
            return None
    return f"has {field.format_spec!r} after its colon, which is not a format"
