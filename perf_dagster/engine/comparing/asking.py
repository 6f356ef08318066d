"""Asks each variant about the same rows, under one job's retry pool and cost cap."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from perf_dagster.engine.comparing.report import CURRENT, TRUTH, Answered, Comparison, compare_answers
from perf_dagster.engine.definition import BatchDefinition, ProviderSettings
from perf_dagster.engine.job import Job
from perf_dagster.engine.labelled_rows import inputs_of, labelled_job, plan_sheet, read_answers
from perf_dagster.engine.options import PlanOptions
from perf_dagster.engine.run import send_with_bar
from perf_dagster.policy.checks import check_truth
from perf_dagster.records import BatchError
from perf_dagster.results.labelled import comparable_rows, labelled_sheet, right_values
from perf_dagster.results.typed_values import check_fields


class Variant(NamedTuple):
    definition: BatchDefinition
    provider: ProviderSettings


def compare(
    job: Job,
    source: object,
    others: Mapping[str, Variant],
    *,
    truth: Mapping[str, str] | None,
    fields: Sequence[str] | None,
) -> Comparison:
    """The job's own definition is the current one. Every variant is planned before any is sent."""
    if CURRENT in others or TRUTH in others:
        raise BatchError(f"The report uses the names {CURRENT!r} and {TRUTH!r}. Give the variant another.")
    variants = {CURRENT: Variant(job.definition, job.bound.provider), **others}
    compared = _compared_fields(job.definition, truth, fields)
    for name, variant in variants.items():
        with naming(name):
            check_fields(variant.definition.output, compared, "compare")
    output, truth_columns = job.definition.output, list((truth or {}).values())
    sheet = labelled_sheet(source, job.definition.rows, truth or {})
    if not len(sheet):
        raise BatchError(f"There are no rows in {sheet.label}.")
    right = comparable_rows(right_values(sheet, output, truth), output, compared) if truth else None

    planned = {}
    for number, (name, variant) in enumerate(variants.items()):
        with naming(name):
            own = labelled_job(job.aside("compare", *variant), str(number), sheet)
            planned[name] = (own, plan_sheet(own, sheet, truth_columns, PlanOptions()))
    answered = {}
    for name, (own, report) in planned.items():
        with naming(name):
            send_with_bar(own, report, name)
            if stop := own.checks.stopped_by(report.plan):
                raise BatchError(stop[1].reason)
        answers = read_answers(own, compared)
        answered[name] = Answered(answers.rows, answers.cost_usd)
    inputs = inputs_of(sheet, planned[CURRENT][0].definition.rows, truth_columns)
    return compare_answers(inputs.infer_objects(), compared, right, answered)


def _compared_fields(
    definition: BatchDefinition, truth: Mapping[str, str] | None, fields: Sequence[str] | None
) -> list[str]:
    if truth is not None:
        check_truth(truth)
        if fields is not None:
            raise BatchError("truth names the fields to compare, so leave `fields` out.")
        return list(truth)
    # Two models hardly ever write the same free text.
    default = definition.output.labels or [field.name for field in definition.output.fields]
    return [fields] if isinstance(fields, str) else list(fields or default)


@contextmanager
def naming(variant: str) -> Iterator[None]:
    try:
        yield
    except BatchError as error:
        raise BatchError(f"Variant {variant!r}: {error}") from None
