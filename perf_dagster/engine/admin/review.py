"""A random sample of a batch's inputs and answers, as a sheet for a person to correct."""

import random
import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from perf_dagster.engine.admin.export import Export, key_values
from perf_dagster.engine.admin.files import write_table
from perf_dagster.engine.judging.tables import SourceColumns
from perf_dagster.inputs import Location, resolve_path, shown_path, to_frame
from perf_dagster.inputs.cells import spell
from perf_dagster.inputs.names import fold
from perf_dagster.records import BatchError
from perf_dagster.results.corrections import PARTITION, Corrector
from perf_dagster.results.destination import replacing
from perf_dagster.results.extraction import encode_json
from perf_dagster.results.outputs import SchemaOutput, TextOutput
from perf_dagster.results.tables import POSITION
from perf_dagster.results.typed_values import NULL
from perf_dagster.store import StoredBatch
from perf_dagster.store.plan_contents import PartKind
from perf_dagster.store.plans import Plans

MAX_CELL_CHARS = 32_767  # a spreadsheet cuts a longer cell short
MAX_COLUMN_WIDTH = 60

# What a workbook's XML would lose or misread: control characters, and the start of its own escape.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f]|_(?=x[0-9A-Fa-f]{4})")


class Review:
    """Of the newest plan, held or not. Failed rows are in it too, or it would flatter the model."""

    def __init__(self, batch: StoredBatch, plans: Plans, *, rows: int, seed: int) -> None:
        export = Export(batch, plans, latest=True, raw=False)
        summary, contents = export.plan.summary, plans.contents(export.plan)
        if summary.embeds:
            raise BatchError(f"{batch.name} makes embeddings, which cannot be corrected by hand.")
        samples = contents.read(contents.parts(PartKind.INPUTS))
        if not samples:
            raise BatchError(
                f"The plan of {batch.name} keeps no inputs. Materialize the plan again; it is free."
            )
        inputs = _draw(samples[0], rows, seed)
        keys = SourceColumns(contents, summary.key_columns).inputs_at(inputs[POSITION.name])
        keys = keys.select(summary.key_columns)

        schema = summary.output_schema
        output = TextOutput(summary.answer_column) if schema is None else SchemaOutput(schema)
        fields = Corrector(output).correctable
        answers = _answers(export, list(key_values(keys, summary.key_columns)), list(fields))
        columns = {name: list(map(spell, cells)) for name, cells in to_frame(keys).items()}
        for name in inputs.column_names[:-1]:
            if fold(name) in map(fold, fields):
                raise BatchError(
                    f"The prompt reads a column {name!r}, and so no sheet can hold that output field."
                )
            if fold(name) not in map(fold, summary.key_columns):
                columns[name] = inputs[name].to_pylist()
        columns |= {name: ["" if row is None else _cell(row[name]) for row in answers] for name in fields}
        if plans.period:
            columns[PARTITION] = [plans.period] * len(answers)

        self.table = pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})
        self.planned_rows = export.plan.rows
        self.skips_validators = export.skips_validators
        self.unanswered = answers.count(None)
        self.choices = {
            name: field.choices + [NULL] * field.column.nullable
            for name, field in fields.items()
            if field.choices
        }
        self.fields = list(fields)

    def write(self, file: str) -> None:
        path = resolve_path(file)
        if path.exists():
            raise BatchError(f"{shown_path(path)} exists, and may hold someone's work. Name a new file.")
        if path.suffix.lower() == ".xlsx":
            _write_workbook(self.table, self.choices, path)
        elif path.suffix.lower() == ".csv":
            write_table([self.table], file)
        else:
            raise BatchError(f"{shown_path(path)} must end in .xlsx or .csv.")


def _draw(inputs: pa.Table, rows: int, seed: int) -> pa.Table:
    """Rows with no input, or with one that no cell can hold, could not be read back as labelled rows."""
    texts = ([text or "" for text in row.values()] for row in inputs.drop_columns(POSITION.name).to_pylist())
    usable = [
        n
        for n, row in enumerate(texts)
        if any(map(str.strip, row)) and max(len(_escaped(text)) for text in row) <= MAX_CELL_CHARS
    ]
    if not usable:
        raise BatchError("The plan has no row whose inputs a sheet can hold.")
    return inputs.take(random.Random(seed).sample(usable, min(rows, len(usable))))


def _answers(export: Export, keys: list[tuple[Any, ...]], fields: list[str]) -> list[Any]:
    found: dict[tuple[Any, ...], Any] = dict.fromkeys(keys)
    for chunk in export.chunks():
        ours = {
            n: key for n, key in enumerate(key_values(chunk, export.plan.summary.key_columns)) if key in found
        }
        rows = chunk.select(fields).take(pa.array(list(ours), pa.int64())).to_pylist()
        found.update(zip(ours.values(), rows, strict=True))
    return list(found.values())


def _cell(value: Any) -> str:
    if value is None:
        return NULL
    return encode_json(value).decode() if isinstance(value, list | dict) else spell(value)


def _escaped(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _write_workbook(table: pa.Table, choices: Mapping[str, list[str]], path: Location) -> None:
    """Every cell is text, so that a spreadsheet neither runs it nor rewrites it as a number or a date."""
    try:
        from openpyxl import Workbook
        from openpyxl.styles import Alignment, Font
        from openpyxl.utils import get_column_letter
        from openpyxl.worksheet.datavalidation import DataValidation
    except ImportError:
        raise BatchError(
            'An .xlsx file needs: pip install "perf-dagster[excel]". Or name a .csv file.'
        ) from None

    book = Workbook()
    sheet, lists = book.worksheets[0], book.create_sheet("choices")
    sheet.title, sheet.freeze_panes, lists.sheet_state = "review", "A2", "hidden"

    def fill(target: Any, column: int, texts: list[str]) -> None:
        for row, text in enumerate(texts, 1):
            cell = target.cell(row, column, _escaped(text) or None)
            cell.data_type, cell.number_format = "s", "@"
            cell.alignment = Alignment(wrap_text=True, vertical="top")

    for column, name in enumerate(table.column_names, 1):
        letter, texts = get_column_letter(column), [name, *table[name].fill_null("").to_pylist()]
        fill(sheet, column, texts)
        sheet.cell(1, column).font = Font(bold=True)
        sheet.column_dimensions[letter].width = min(MAX_COLUMN_WIDTH, max(map(len, texts)) + 3)
        if name in choices:
            fill(lists, column, choices[name])
            menu = DataValidation("list", formula1=f"choices!${letter}$1:${letter}${len(choices[name])}")
            menu.add(f"{letter}2:{letter}{len(texts)}")
            sheet.add_data_validation(menu)
    try:
        with replacing(path) as file:
            book.save(file)
    except OSError as error:
        raise BatchError(f"Cannot write {shown_path(path)}: {error.strerror or error}.") from None
