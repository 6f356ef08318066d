"""A job's checks, at each of its steps."""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from perf_dagster.engine.checks.check import (
    Check,
    CheckResult,
    EarlyCheck,
    LoadTable,
    TableCheck,
    not_evaluated,
)
from perf_dagster.engine.judging.tables import Tables
from perf_dagster.engine.options import PlanOptions
from perf_dagster.engine.planning.planner import PlanReport
from perf_dagster.engine.published import PublishedRows
from perf_dagster.engine.sending.step import Progress
from perf_dagster.inputs.names import listed
from perf_dagster.policy import CommitDecision, CommitMode
from perf_dagster.records import BatchError
from perf_dagster.store.plans import Plan

if TYPE_CHECKING:
    from perf_dagster.engine.job import Job

MAX_ERROR_CHARS = 500

_ACCEPTED = "accept_checks"  # in the partition's state: a plan's digest, and the checks that it may fail


class CheckSuite:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._checks = job.definition.all_checks
        self._early = [check for check in self._checks if isinstance(check, EarlyCheck)]

    def plan(self, report: PlanReport, options: PlanOptions, load: LoadTable) -> dict[str, PlanReport]:
        """The plans of the checks that ask rows of their own."""
        names = [check.name for check in self._checks]
        if unknown := [str(name) for name in options.accept_checks if name not in names]:
            known = f"The checks are {listed(names)}." if names else "The batch has no `checks`."
            commit = " To publish with failed rows, raise the limits of its CommitPolicy." * (
                "commit" in unknown
            )
            raise BatchError(f"accept_checks names {listed(unknown)}. {known}{commit}")
        if options.accept_checks:
            accepted = {*self._accepted(report.plan), *options.accept_checks}
            self._job.plans.state.set(_ACCEPTED, {report.plan.digest: sorted(accepted)})
        plans = {check.name: check.plan(self._job, report, options, load) for check in self._early}
        return {name: plan for name, plan in plans.items() if plan is not None}

    def ask_first(self, plan: Plan, on_progress: Callable[[Progress], None]) -> bool:
        """Send the early checks' rows. Returns whether the table may be bought."""
        for check in self._early:
            check.send(self._job, on_progress)
            if self._result(check, plan, partial(check.evaluate, self._job)).holds:
                return False
        return True

    def stopped_by(self, plan: Plan) -> tuple[str, CheckResult] | None:
        """The early check that keeps the table from being bought."""
        results = ((c.name, self._result(c, plan, partial(c.evaluate, self._job))) for c in self._early)
        return next(((name, result) for name, result in results if result.holds), None)

    def judge(
        self, plan: Plan, tables: Tables, published: PublishedRows, *, pending: int
    ) -> dict[str, CheckResult]:
        def evaluate(check: Check) -> CheckResult:
            if isinstance(check, EarlyCheck):
                return check.evaluate(self._job)
            assert isinstance(check, TableCheck)
            if pending:
                return not_evaluated(f"{pending:,} of {plan.rows:,} rows have no outcome.")
            if plan.summary.adds_rows and not plan.rows:
                return CheckResult(passed=True, reason="There are no new rows.")
            return check.evaluate(self._job, tables, published)

        return {check.name: self._result(check, plan, partial(evaluate, check)) for check in self._checks}

    def _result(self, check: Check, plan: Plan, evaluate: Callable[[], CheckResult]) -> CheckResult:
        try:
            result = evaluate()
        except Exception as error:
            # It has judged nothing, so it holds the table even if it only warns or has been accepted.
            reason = (
                f"The check raised {type(error).__name__}. Mend it, and run again: no row is bought again."
            )
            return CheckResult(
                passed=False,
                reason=reason,
                error=f"{type(error).__name__}: {error}"[:MAX_ERROR_CHARS],
                traceback="".join(traceback.format_exception(error)),
            )
        if result.passed or result.warn_only or check.warn_only:
            return replace(result, warn_only=result.warn_only or check.warn_only)
        if check.name in self._accepted(plan):
            return replace(result, warn_only=True, reason=f"{result.reason} It is accepted for this plan.")
        way_on = f" To go on all the same, run with accept_checks: [{check.name}]."
        return replace(result, reason=result.reason + way_on * result.evaluated)

    def _accepted(self, plan: Plan) -> list[str]:
        return list((self._job.plans.state.get(_ACCEPTED) or {}).get(plan.digest, ()))


def with_checks(
    decision: CommitDecision, results: Mapping[str, CheckResult], *, pending: int
) -> CommitDecision:
    """A failed check comes first in the reason. It explains the rows that it kept from being bought."""
    failed = {name: result for name, result in results.items() if result.evaluated and not result.passed}
    holds = [f"The check {name} failed. {result.reason}" for name, result in failed.items() if result.holds]
    is_held = decision.mode is CommitMode.HOLD
    if holds:
        rest = f"{pending:,} rows were not bought." if pending else decision.reason * is_held
        return CommitDecision(CommitMode.HOLD, " ".join([*holds, rest]).strip())
    if not is_held and (missed := [name for name, result in results.items() if result.holds]):
        return CommitDecision(
            CommitMode.HOLD, f"The check {missed[0]} has no result. {results[missed[0]].reason}"
        )
    warnings = [f"The check {name} failed, and only warns." for name in failed]
    return CommitDecision(decision.mode, " ".join([decision.reason, *warnings]))
