"""Prompt templates, filled a column at a time where every cell is plain text or a number."""

from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from perf_dagster.inputs.attachments import attachments_in
from perf_dagster.inputs.columns import ColumnValues
from perf_dagster.inputs.errors import RowError
from perf_dagster.inputs.fields import Field, parse
from perf_dagster.inputs.messages import Rendered, always_fits, encode_prompt, encode_text, encode_texts
from perf_dagster.inputs.names import listed
from perf_dagster.records import BatchError, Problem


class Template:
    def __init__(self, text: str, source_columns: Container[str] = ()) -> None:
        self.text = text
        self._pieces = list(parse(text, source_columns))
        self._fields = [piece for piece in self._pieces if isinstance(piece, Field)]
        if not self._fields:
            raise BatchError(
                "The prompt names no column, so every row would ask the same. Put a column's name in "
                'braces, as in "Classify: {text}", and do not write the prompt as an f-string.'
            )
        self.columns = tuple(dict.fromkeys(field.column for field in self._fields))
        self._pattern = "".join(
            "%s" if isinstance(piece, Field) else piece.replace("%", "%%") for piece in self._pieces
        )
        self._blank = Problem("blank prompt", f"Every prompt field is blank: {listed(self.columns)}.")

    def render(self, columns: Mapping[str, ColumnValues]) -> Iterator[Rendered]:
        used = [columns[field.column] for field in self._fields]
        plain = [column.texts for column in used if column.texts is not None]
        formatted = any(field.conversion or field.format_spec for field in self._fields)
        longest = len(self._pattern) + sum(max(map(len, texts)) for texts in plain)
        if formatted or len(plain) < len(used) or not always_fits(longest):
            return map(self._render_row, zip(*(column.values for column in used), strict=True))
        prompts = encode_texts(map(self._pattern.__mod__, zip(*plain, strict=True)))
        if any(all(texts) and not any(map(str.isspace, texts)) for texts in plain):
            return prompts  # one field is filled in every row
        rows = zip(prompts, zip(*plain, strict=True), strict=True)
        return (prompt if any(map(str.strip, row)) else self._blank for prompt, row in rows)

    def _render_row(self, cells: Sequence[Any]) -> Rendered:
        if all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells):
            return self._blank
        try:
            if any(map(attachments_in, cells)):
                return encode_prompt(self._parts(cells))
            return encode_text(self._pattern % tuple(map(Field.text, self._fields, cells, strict=True)))
        except RowError as error:
            return error.problem

    def _parts(self, cells: Sequence[Any]) -> list[Any]:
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
