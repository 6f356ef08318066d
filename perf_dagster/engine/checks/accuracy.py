"""Whether the model is right often enough on labelled rows, which are asked before the table is."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from perf_dagster.engine.checks.check import CheckResult, EarlyCheck, Evidence, LoadTable, not_evaluated
from perf_dagster.engine.errors import UnusablePlanError
from perf_dagster.engine.judging.tables import SourceColumns
from perf_dagster.engine.labelled_rows import Answers, labelled_job, plan_sheet, read_answers
from perf_dagster.engine.options import PlanOptions
from perf_dagster.policy.checks import Accuracy
from perf_dagster.policy.statistics import lower_bound, rows_needed, successes_needed, upper_bound
from perf_dagster.records import BatchError
from perf_dagster.results.amounts import counted
from perf_dagster.results.labelled import comparable_rows, labelled_sheet, right_values
from perf_dagster.results.outputs import Output
from perf_dagster.results.tables import POSITION
from perf_dagster.results.typed_values import check_fields
from perf_dagster.store.answers import STRIPES
from perf_dagster.store.plan_contents import PartKind

if TYPE_CHECKING:
    from perf_dagster.engine.job import Job
    from perf_dagster.engine.planning.planner import PlanReport
    from perf_dagster.engine.sending.step import Progress

CONFUSIONS_SHOWN = 10
WRONG_ROWS_SHOWN = 20

_NOT_PLANNED = not_evaluated("the plan was made without this check. Materialize the plan again.")


class AccuracyCheck(EarlyCheck):
    def __init__(self, name: str, accuracy: Accuracy, output: Output) -> None:
        check_fields(output, list(accuracy.truth), "Accuracy")
        self.name = name
        self.warn_only = accuracy.warn_only
        self._accuracy = accuracy
        self._fields = list(accuracy.truth)
        self._at_least = f"{accuracy.at_least * 100:g}%"
        self._confidence = f"{accuracy.confidence * 100:g}% confidence"
        self.description = (
            f"Requires at least {self._at_least} of the answers to be right, with {self._confidence}. It "
            "judges by labelled rows that are asked before the table is bought."
        )

    def plan(self, job: Job, report: PlanReport, options: PlanOptions, load: LoadTable) -> PlanReport:
        accuracy, output = self._accuracy, job.definition.output
        sheet = labelled_sheet(load(accuracy.labelled), job.definition.rows, accuracy.truth)
        truth = right_values(sheet, output, accuracy.truth)
        if len(sheet) < (needed := rows_needed(accuracy.at_least, accuracy.confidence)):
            raise BatchError(
                f"The check {self.name} could never pass: {sheet.label} has {counted(len(sheet), 'row')}, "
                f"and to show {self._at_least} with {self._confidence} takes {needed:,}, even if every "
                "answer is right. Label more rows, or lower at_least."
            )
        aside = labelled_job(job, self.name, sheet)
        own_options = PlanOptions(retry_quarantined=options.retry_quarantined)
        planned = plan_sheet(aside, sheet, accuracy.truth.values(), own_options)
        # The same rows with other right values are the same plan, whose last part counts.
        contents = aside.plans.contents(planned.plan)
        truth = truth.add_column(0, POSITION, pa.array(range(len(truth)), POSITION.type))
        if contents.read(contents.parts(PartKind.TRUTH)[-1:]) != [truth]:
            contents.add(PartKind.TRUTH, [(range(STRIPES), truth)])
        return planned

    def send(self, job: Job, on_progress: Callable[[Progress], None]) -> None:
        labelled_job(job, self.name).send(on_progress=on_progress)

    def evaluate(self, job: Job) -> CheckResult:
        aside = labelled_job(job, self.name)
        try:
            plan = aside.own_plan()
        except UnusablePlanError:
            return _NOT_PLANNED
        contents = aside.plans.contents(plan)
        [table] = contents.read(contents.parts(PartKind.TRUTH)[-1:])
        if not set(self._fields) <= set(table.column_names):
            return _NOT_PLANNED
        truth = comparable_rows(table, job.definition.output, self._fields)
        answers = read_answers(aside, self._fields)
        if answers.pending:
            return not_evaluated(f"{answers.pending:,} labelled rows have not been asked. Run any bucket.")
        wrong = [position for position, row in enumerate(answers.rows) if row != truth[position]]
        rows, right, confidence = len(truth), len(truth) - len(wrong), self._accuracy.confidence
        low, high = float(lower_bound(right, rows, confidence)), float(upper_bound(right, rows, confidence))
        figures = {"accuracy": right / rows, "accuracy_low": low, "accuracy_high": high}
        source = SourceColumns(contents, plan.summary.key_columns)
        return CheckResult(
            passed=low >= self._accuracy.at_least,
            reason=self._reason(right, rows, low, len(answers.causes)),
            metadata={name: round(value, 4) for name, value in figures.items()}
            | {
                "at_least": float(self._accuracy.at_least),
                "rows": rows,
                "right": right,
                "failed": len(answers.causes),
            },
            evidence={
                "confusions": self._confusions(wrong, truth, answers, job.definition.output),
                "wrong_rows": self._wrong_rows(wrong, truth, answers, source),
            },
        )

    def _reason(self, right: int, rows: int, low: float, failed: int) -> str:
        accuracy = self._accuracy
        failures = f" ({counted(failed, 'row')} with no usable answer counted as wrong)" * bool(failed)
        seen = (
            f"{right:,} of {rows:,} labelled rows are right{failures}: {right / rows:.1%}, and at least "
            f"{low:.1%} with {self._confidence}."
        )
        if low >= accuracy.at_least:
            return f"{seen} That reaches the {self._at_least} required."
        needed = successes_needed(rows, accuracy.at_least, accuracy.confidence)
        advice = (
            "The sample is too small to be sure: label more rows, or improve the prompt."
            if right / rows > accuracy.at_least
            else "Read its wrong rows, and mend the prompt, the model or the labels."
        )
        return (
            f"{seen} The {self._at_least} required takes {needed:,} right, {needed - right:,} more. {advice}"
        )

    def _confusions(self, wrong: list[int], truth: list[Any], answers: Answers, output: Output) -> Evidence:
        counts = Counter(
            (field, _shown(truth[position][index]), _answer(answers, position, index))
            for position in wrong
            for index, field in enumerate(self._fields)
            if answers.rows[position] is None or answers.rows[position][index] != truth[position][index]
        )
        rows = [(*confusion, count) for confusion, count in counts.most_common(CONFUSIONS_SHOWN)]
        is_free_text = not set(self._fields) <= set(output.labels)
        return Evidence(("field", "right value", "answer", "rows"), rows, len(counts), is_free_text)

    def _wrong_rows(
        self, wrong: list[int], truth: list[Any], answers: Answers, source: SourceColumns
    ) -> Evidence:
        shown = wrong[:WRONG_ROWS_SHOWN]
        inputs = source.inputs_at(pa.chunked_array([shown], POSITION.type))
        names = [name for name in inputs.column_names if name != "_key"]
        columns = [inputs[name].to_pylist() for name in names]
        for index, field in enumerate(self._fields):
            names += [f"right {field}", f"answered {field}"]
            columns.append([_shown(truth[position][index]) for position in shown])
            columns.append([_answer(answers, position, index) for position in shown])
        return Evidence(names, list(zip(*columns, strict=True)), len(wrong), quotes_rows=True)


def _shown(value: Any) -> str:
    return "(null)" if value is None else str(value)


def _answer(answers: Answers, position: int, index: int) -> str:
    row = answers.rows[position]
    return f"(failed: {answers.causes[position]})" if row is None else _shown(row[index])
