"""A check that the user writes: `(table, previous) -> bool | AssetCheckResult`."""

import inspect
from annotationlib import Format
from typing import TYPE_CHECKING, Any

import numpy as np

from perf_dagster.engine.checks.check import CheckResult, TableCheck
from perf_dagster.records import BatchError
from perf_dagster.results.tables import as_frame

if TYPE_CHECKING:
    from perf_dagster.engine.job import Job
    from perf_dagster.engine.judging.tables import Tables
    from perf_dagster.engine.published import PublishedRows


class FunctionCheck(TableCheck):
    def __init__(self, name: str, function: Any) -> None:
        try:
            inspect.signature(function, annotation_format=Format.FORWARDREF).bind(None, None)
        except TypeError, ValueError:
            raise BatchError(
                f"A check must be an Accuracy, a Drift or a function of (table, previous), not {function!r}."
            ) from None
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise BatchError(f"The check {name} must return its result: it cannot be async or a generator.")
        self.name = name
        self.description = inspect.getdoc(function) or "Judges the table before it is written."
        self._function = function

    def evaluate(self, job: Job, tables: Tables, published: PublishedRows) -> CheckResult:
        # Frames of its own, so that what a function changes is neither published nor seen by the next.
        previous = published.results(job.reader, job.partition.constants(job.definition.partition_column))
        returned = self._function(
            as_frame(tables.results()), None if previous is None else as_frame(previous)
        )
        if isinstance(returned, bool | np.bool_):
            return CheckResult(passed=bool(returned), reason=f"It returned {returned}.")
        if not hasattr(returned, "severity"):  # of an AssetCheckResult: the engine does not import Dagster
            raise TypeError(
                f"A check must return a bool or an AssetCheckResult, not {type(returned).__name__}."
            )
        return CheckResult(
            passed=returned.passed,
            reason="It passed." if returned.passed else "Its own result says why.",
            detail=returned.description or "",
            metadata=returned.metadata,
            warn_only=returned.severity.value == "WARN",
        )
