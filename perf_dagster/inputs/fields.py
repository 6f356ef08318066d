"""A template's fields: Python's format syntax, where a field is a whole column name."""

import datetime as dt
import re
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from perf_dagster.inputs.cells import spell
from perf_dagster.inputs.errors import RowError
from perf_dagster.records import BatchError

BRACES_HINT = "For a literal brace, as in a JSON example, write {{ or }}."

_TOKEN = re.compile(r"\{\{|\}\}|\{((?:[^{}]|\{[^{}]*\})*)\}|[{}]|[^{}]+")
_FORMAT_SYNTAX = re.compile(r"((?:\[[^\]]*\]|[^:!])*)(?:!([rsa]))?(?::(.*))?", re.DOTALL)


class Field(NamedTuple):
    column: str
    conversion: str | None = None
    format_spec: str = ""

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


def parse(template: str, columns: Container[str] = ()) -> Iterator[str | Field]:
    """Literal text and fields. `columns` decide whether a colon or a `!` is part of a column's name."""
    try:
        template.encode()
    except UnicodeEncodeError as error:
        raise BatchError(f"The prompt template is broken: {error}.") from None
    for token in _TOKEN.finditer(template):
        if token[1] is not None:
            readings = _readings(token[1])
            yield next((field for field in readings if field.column in columns), readings[0])
        elif token[0] in ("{", "}"):
            raise BatchError(f"The prompt template is broken: it has a single {token[0]!r}. {BRACES_HINT}")
        else:
            yield token[0][0] if token[0] in ("{{", "}}") else token[0]


def mentioned(text: str) -> dict[str, str]:
    """Each column that `text` might name if it were a template, and the field that would name it."""
    inner = [token[1] for token in _TOKEN.finditer(text) if token[1]]
    return {field.column: f"{{{each}}}" for each in inner if not _fault_of(each) for field in _readings(each)}


def _readings(inner: str) -> list[Field]:
    """What the text between two braces can mean, the likeliest first."""
    if fault := _fault_of(inner):
        raise BatchError(f"The prompt template's field {{{inner}}} {fault}. {BRACES_HINT}")
    readings = [Field(inner)]
    name, _, format_spec = inner.rpartition(":")
    if format_spec and _is_format(format_spec) and name.strip():
        readings.insert(0, Field(name, None, format_spec))
    if (match := _FORMAT_SYNTAX.fullmatch(inner)) and _is_format(match[3] or ""):
        readings.insert(0, Field(match[1], match[2], match[3] or ""))
    return readings


def _fault_of(inner: str) -> str | None:
    name, _, rest = inner.partition(":")
    if not name.strip():
        return "names no column"
    if name.strip()[0] in "\"'" and rest:
        return "looks like JSON"
    return "has a field inside its format" if "{" in inner else None


def _is_format(format_spec: str) -> bool:
    if "%" in format_spec:
        return True  # a date's format, which can be any text
    for example in ("", 0, 0.0):
        with suppress(ValueError):
            format(example, format_spec)
            return True
    return False
