"""Turns what a person typed in a cell into a value of an output field."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from perf_dagster.inputs.cells import spell
from perf_dagster.inputs.errors import RowError
from perf_dagster.inputs.names import listed
from perf_dagster.records import BatchError
from perf_dagster.results.choices import choices_in
from perf_dagster.results.columns import columns_of, resolved
from perf_dagster.results.extraction import decode_json
from perf_dagster.results.outputs import ModelOutput, Output
from perf_dagster.results.schema_reader import SchemaReader

NULL = "null"  # in a sheet, where a blank cell says nothing


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def check_fields(output: Output, names: Sequence[str], user: str) -> None:
    if output.embeds:
        raise BatchError(f"{user} cannot be used with embeddings, which have no right value.")
    known = [field.name for field in output.fields]
    if unknown := [name for name in names if name not in known]:
        raise BatchError(f"{user} names {listed(unknown)}, but the output's fields are {listed(known)}.")


class TypedField:
    def __init__(self, output: Output, name: str) -> None:
        schema: dict[str, Any] = output.column_schema or {"properties": {name: {"type": "string"}}}
        self.name = name
        self.column = columns_of(schema)[name]
        self._definitions = schema.get("$defs", {})
        self._node = resolved(schema, self._definitions)["properties"][name]
        self._reader = SchemaReader({**self._node, "$defs": self._definitions})
        self.is_computed = bool(self._node.get("readOnly"))
        self._is_decimal = isinstance(output, ModelOutput) and name in output.reader.decimal_names

    @property
    def choices(self) -> list[str]:
        """Empty unless the field is a label of text."""
        branches = [resolved(branch, self._definitions) for branch in self._node.get("anyOf", [self._node])]
        return list(choices_in(branches)) if self.column.is_label else []

    def read(self, cell: Any) -> Any:
        """The cell as JSON that fits the field. Raises ValueError, with words for the user."""
        try:
            text = spell(cell)
        except RowError as error:
            raise ValueError(f"{self.name}: {error}") from None
        for reading in self._readings(text):
            with suppress(ValueError, TypeError, ArithmeticError):
                value = None if reading is None else self._reader.read("", reading)
                self.column.cell(value)
                return value
        why = f" Its choices are {listed(self.choices)}." if self.choices else ""
        if pa.types.is_nested(self.column.type):
            why = ' Write it as JSON, as in ["a", "b"].'
        raise ValueError(f"{self.name} cannot be {text[:100]!r}.{why}")

    def comparable(self, cell: Any) -> Any:
        """A value of the result's column, less the differences that make no answer wrong."""
        if isinstance(cell, str) and self._is_decimal:
            with suppress(ArithmeticError):
                return Decimal(cell)
        return cell.strip() if isinstance(cell, str) else cell

    def _readings(self, text: str) -> list[Any]:
        """What the text may mean, likeliest first."""
        stripped = text.strip()
        if self.column.nullable and stripped.casefold() == NULL and stripped not in self.choices:
            return [None]
        if self.column.type == pa.string() and not self.column.is_json:
            return [text, stripped]
        with suppress(ValueError):
            return [decode_json(stripped), stripped]
        return [stripped]
