"""Values that a person has put right, which win over the model's."""

import difflib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from perf_dagster.inputs import RowSpec
from perf_dagster.inputs.cells import spell
from perf_dagster.inputs.names import fold, listed
from perf_dagster.records import BatchError, Outcome, Problem
from perf_dagster.results.columns import cells_of
from perf_dagster.results.extraction import decode_json, read_json
from perf_dagster.results.outputs import INVALID, ModelOutput, Output, explain
from perf_dagster.results.sheets import Sheet
from perf_dagster.results.tables import DEFINITION, POSITION
from perf_dagster.results.typed_values import TypedField, is_blank

if TYPE_CHECKING:
    from perf_dagster.results.outcomes import Outcomes

COLUMN = "correction"  # of a plan's rows: the corrected values, as JSON
MODEL_NAME = "correction"  # in the `_model` column
PARTITION = "_partition"  # of a sheet: where its row was found
INVALID_CORRECTION = "invalid correction"

type Correction = dict[str, Any]  # JSON values, by field


class CorrectedRow(NamedTuple):
    number: int  # in the sheet, from 0
    key: str
    partition: str  # empty if it names none
    values: Correction


class Corrector:
    """Validates corrections with the output model, and lays them over answers."""

    def __init__(self, output: Output) -> None:
        self._reader = output.reader if isinstance(output, ModelOutput) else None
        self._fields = {field.name: TypedField(output, field.name) for field in output.fields}
        self.correctable = {name: field for name, field in self._fields.items() if not field.is_computed}

    def is_complete(self, correction: Correction) -> bool:
        return len(correction) == len(self.correctable)

    def apply(
        self, correction: Correction, answer: Mapping[str, Any] | None
    ) -> dict[str, Any] | Problem | None:
        """The row's cells. `answer` is the model's, if it gave one; without it, None means too few fields."""
        try:
            cells = {**(answer or {}), **self._validated(correction, answer)}
        except Exception as error:  # the user's validators may raise anything
            return Problem(INVALID_CORRECTION, explain("The correction does not fit the output", error))
        return cells if cells.keys() >= self._fields.keys() else None

    def mend(self, correction: Correction, failure: Mapping[str, Any]) -> dict[str, Any] | Problem | None:
        """For a failed row. An invalid reply may be at fault only in the fields that are corrected."""
        if (reader := self._reader) is not None and failure["cause"] == INVALID:
            with suppress(Exception):  # then the correction must do without it
                rest = reader.without(read_json(failure["raw_reply"], lambda _, found: found), correction)
                columns = {name: field.column for name, field in self._fields.items()}
                return cells_of(columns, reader.read_by_name(rest | correction, correction))
        return self.apply(correction, None)

    def _validated(self, correction: Correction, answer: Mapping[str, Any] | None) -> dict[str, Any]:
        """The cells that the correction changes."""
        values = correction
        if self._reader is not None:
            others = {name: self._as_json(name, answer[name]) for name in self.correctable} if answer else {}
            try:
                dumped = self._reader.read_by_name(others | correction, others | correction)
                changed = self._fields.keys() - (others.keys() - correction.keys())
                values = {name: dumped.get(name) for name in changed}
            except ValidationError as error:
                # The other fields are absent, or are in the table in a form that the model does not take.
                if any(not each["loc"] or each["loc"][0] in correction for each in error.errors()):
                    raise
        return cells_of({name: self._fields[name].column for name in values}, values)

    def _as_json(self, name: str, cell: Any) -> Any:
        return decode_json(cell) if cell is not None and self._fields[name].column.is_json else cell


def with_corrections(outcomes: Outcomes, rows: pa.Table, corrector: Corrector) -> Outcomes:
    """The outcomes of some plan rows, with their corrections laid over them. A pending row stays pending."""
    marked = rows.select(["position", "key", COLUMN]).filter(rows[COLUMN].is_valid())
    by_position = {row["position"]: row for row in marked.to_pylist()}
    good: list[dict[str, Any]] = []
    bad: list[dict[str, Any]] = []
    untouched = []
    for table in (outcomes.answers, outcomes.failures):
        is_marked = pc.is_in(table[POSITION.name], marked["position"])
        untouched.append(table.filter(pc.invert(is_marked)))
        for row in table.filter(is_marked).to_pylist():
            correction = msgspec.json.decode(by_position[row[POSITION.name]][COLUMN])
            has_answer = table is outcomes.answers
            cells = corrector.apply(correction, row) if has_answer else corrector.mend(correction, row)
            if cells is None:
                bad.append(row)
            elif isinstance(cells, Problem):
                failure = {"outcome": Outcome.PERMANENT.value, "cause": cells.cause, "message": cells.message}
                bad.append({POSITION.name: row[POSITION.name], "attempts": 0, **failure})
            else:
                usage = row if has_answer else {"_cost_usd": 0.0, DEFINITION.name: MODEL_NAME}
                good.append({**usage, **cells, POSITION.name: row[POSITION.name], "_model": MODEL_NAME})

    ended = {by_position[row[POSITION.name]]["key"]: Outcome.OK for row in good}
    ended |= {by_position[row[POSITION.name]]["key"]: Outcome(row["outcome"]) for row in bad}
    answers, failures = (
        pa.concat_tables([table, pa.Table.from_pylist(more, table.schema)])
        for table, more in zip(untouched, (good, bad), strict=True)
    )
    runs = [msgspec.structs.replace(run, outcome=ended.get(run.key, run.outcome)) for run in outcomes.runs]
    return replace(outcomes, answers=answers, failures=failures, runs=runs)


def read_corrections(
    source: object, rows: RowSpec, output: Output, *, has_partitions: bool = False
) -> tuple[Sheet, list[CorrectedRow]]:
    """The table, and those of its rows that correct something."""
    corrector = Corrector(output)
    sheet = Sheet(source, "the corrections", rows.key_columns)
    fields = {name: field for name, field in corrector.correctable.items() if name in sheet.names}
    _check_columns(sheet, rows, corrector)
    columns = {name: sheet[name] for name in fields}
    partitions = [""] * len(sheet)
    if has_partitions and rows.source_key and PARTITION in sheet.names:  # a made key stands for its inputs
        partitions = ["" if is_blank(cell) else spell(cell).strip() for cell in sheet[PARTITION]]
    corrections, faults = [], []
    for index, key in enumerate(sheet.keys(rows.key_columns, partitions)):
        try:
            cells = ((name, column[index]) for name, column in columns.items())
            correction = {name: fields[name].read(cell) for name, cell in cells if not is_blank(cell)}
        except ValueError as error:
            faults.append((index, str(error)))
            continue
        if correction:
            corrections.append(CorrectedRow(index, key, partitions[index], correction))
            if fault := _fault_alone(corrector, correction):
                faults.append((index, fault))
    sheet.refuse(faults, "Put these values right, or leave their cells blank to keep the model's answers.")
    return sheet, corrections


def _fault_alone(corrector: Corrector, correction: Correction) -> str | None:
    alone = corrector.apply(correction, None)
    if alone is None and corrector.is_complete(correction):
        return "the output model needs a field that the table does not show."
    return alone.message if isinstance(alone, Problem) else None


def _check_columns(sheet: Sheet, rows: RowSpec, corrector: Corrector) -> None:
    """Other columns are notes, unless one looks like a misspelt field."""
    absent = [name for name in corrector.correctable if name not in sheet.names]
    if len(absent) == len(corrector.correctable):
        raise BatchError(
            f"There is no column of the output ({listed(absent)}) in {sheet.label}, whose columns are "
            f"{listed(sheet.names.names)}. Name each column after the field that it corrects."
        )
    known = set(map(fold, [PARTITION, *rows.key_columns, *rows.named_columns, *corrector.correctable]))
    others = [name for name in sheet.names.names if fold(name) not in known]
    for name in absent:
        if near := difflib.get_close_matches(name, others, n=1, cutoff=0.75):
            raise BatchError(
                f"The column {near[0]!r} of {sheet.label} is not a field of the output. Rename it to "
                f"{name!r}, or to something unlike it if it holds no corrections."
            )
