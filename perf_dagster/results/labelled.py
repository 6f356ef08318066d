"""Rows whose right answers are known."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from perf_dagster.inputs import RowSpec
from perf_dagster.results.outputs import Output
from perf_dagster.results.sheets import Sheet
from perf_dagster.results.typed_values import TypedField, is_blank


def labelled_sheet(source: object, rows: RowSpec, truth: Mapping[str, str]) -> Sheet:
    return Sheet(source, "the labelled table", [*(rows.prompt_columns or ()), *truth.values()])


def right_values(sheet: Sheet, output: Output, truth: Mapping[str, str]) -> pa.Table:
    """A column for each field of `truth`, of the type that the result has."""
    columns = {}
    faults = []
    for name, source_column in truth.items():
        field = TypedField(output, name)
        values = []
        for index, cell in enumerate(sheet[source_column]):
            try:
                if not is_blank(cell):
                    values.append(field.column.cell(field.read(cell)))
                elif field.column.nullable:
                    values.append(None)
                else:
                    faults.append((index, f"{source_column} is blank, and {name} is not optional."))
            except ValueError as error:
                faults.append((index, str(error)))
        columns[name] = pa.array(values, field.column.type)
    sheet.refuse(faults, "Put these values right, or remove their rows.")
    return pa.table(columns)


def comparable_rows(table: pa.Table, output: Output, fields: Sequence[str]) -> list[tuple[Any, ...]]:
    columns = (map(TypedField(output, name).comparable, table[name].to_pylist()) for name in fields)
    return list(zip(*columns, strict=True))
