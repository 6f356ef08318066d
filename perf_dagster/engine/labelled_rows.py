"""Asks a batch's question about a small table of its own, for `Accuracy` and `compare`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from perf_dagster.engine.options import PlanOptions
from perf_dagster.inputs import RowSpec, read_rows
from perf_dagster.results.labelled import comparable_rows
from perf_dagster.results.sheets import Sheet
from perf_dagster.results.tables import POSITION
from perf_dagster.store.plan_contents import PartKind

if TYPE_CHECKING:
    from perf_dagster.engine.definition import BatchDefinition
    from perf_dagster.engine.job import Job
    from perf_dagster.engine.planning.planner import PlanReport


def for_labelled_rows(definition: BatchDefinition, sheet: Sheet | None = None) -> BatchDefinition:
    """The same requests, without what concerns the published table alone.

    If the sheet has the batch's key, a row that is in the source too is bought once for both.
    """
    has_key = sheet is None or all(name in sheet.names for name in definition.rows.source_key)
    return replace(
        definition,
        key=definition.key if has_key else None,
        keep=False,
        encoding=None,
        buckets=1,
        workers=1,
        window=None,
        on_change="rebuy",
        write="replace",
        partition_column=None,
        checks=(),
        pack_agreement=0,
        corrections=None,
        distill=None,
    )


def labelled_job(job: Job, purpose: str, sheet: Sheet | None = None) -> Job:
    """`sheet` is needed only for planning."""
    aside = job.aside(purpose, for_labelled_rows(job.definition, sheet))
    # Its requests are the job's own, and the `_definition` of their answers must say so.
    aside.bound.definition_hash = job.bound.definition_hash
    return aside


def plan_sheet(job: Job, sheet: Sheet, truth_columns: Iterable[str], options: PlanOptions) -> PlanReport:
    rows = job.definition.rows
    if rows.source_key:
        sheet.keys(rows.source_key)
    frame = inputs_of(sheet, rows, truth_columns)
    start, faults = 0, []
    for chunk in read_rows(frame, rows):
        faults += [(start + index, problem.message) for index, problem in chunk.problems.items()]
        start += len(chunk.keys)
    sheet.refuse(faults, "These rows give no prompt. Fill them in, or remove them.")
    report = job.plan(frame, options)
    job.plans.delete_unused(report.plan)
    return report


def inputs_of(sheet: Sheet, rows: RowSpec, truth_columns: Iterable[str]) -> pd.DataFrame:
    """A prompt function is given every column but the right values, which it might pass on to the model."""
    if rows.prompt_columns is not None:
        return sheet.frame(rows.named_columns)
    hidden = {sheet.names.position(name) for name in truth_columns}
    return sheet.frame([name for position, name in enumerate(sheet.names.names) if position not in hidden])


class Answers(NamedTuple):
    rows: list[Any]  # in the table's order: a tuple of the fields, or None where the row has no answer
    causes: dict[int, str]  # of the failures, by position
    pending: int
    cost_usd: float | None  # whichever job paid it


def read_answers(job: Job, fields: list[str]) -> Answers:
    plan = job.own_plan()
    contents = job.plans.contents(plan)
    contents.copy_to_duplicates()
    rows: list[Any] = [None] * plan.rows
    causes: dict[int, str] = {}
    pending, unpriced, cost_micros = 0, 0, 0.0
    for _, part in contents.scan(PartKind.ROWS):
        for outcomes in map(job.reader.read, job.reader.pieces(part)):
            answers, failures = outcomes.answers, outcomes.failures
            values = comparable_rows(answers, job.definition.output, fields)
            for position, row in zip(answers[POSITION.name].to_pylist(), values, strict=True):
                rows[position] = row
            causes.update(
                zip(failures[POSITION.name].to_pylist(), failures["cause"].to_pylist(), strict=True)
            )
            pending += len(outcomes.pending)
            unpriced += outcomes.unpriced
            cost_micros += sum(run.cost_micros for run in outcomes.runs)
    return Answers(rows, causes, pending, None if unpriced else cost_micros / 1e6)
