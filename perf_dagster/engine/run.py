"""A whole job in this process, for a script or a notebook."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from tqdm import tqdm

from perf_dagster.engine.advice import as_keywords
from perf_dagster.engine.checks.check import CheckResult, LoadTable
from perf_dagster.engine.definition import BatchDefinition, ProviderSettings
from perf_dagster.engine.garbage_collection import rare_collections
from perf_dagster.engine.job import Job
from perf_dagster.engine.judging.record import keep_answers
from perf_dagster.engine.options import PlanOptions
from perf_dagster.engine.planning.planner import PlanReport
from perf_dagster.engine.sending.step import Progress
from perf_dagster.engine.spill import naming_full_temporary_disk
from perf_dagster.records import BatchError
from perf_dagster.results.amounts import counted, dollars
from perf_dagster.results.savings import describe_savings
from perf_dagster.results.tables import as_frame
from perf_dagster.store import Store
from perf_dagster.store.plans import RUN


class _Bar(tqdm):  # type: ignore[type-arg]
    """With a lock of its own: tqdm's is shared between processes, and making it starts one."""


_Bar.set_lock(threading.RLock())


@dataclass(frozen=True, repr=False)
class RunResult:
    """What `LLMBatch.run` gives.

    Attributes:
        table: The good rows, in source order, whatever the verdict.
        failures: The other rows, and why they failed.
        verdict: The entries of the `commit` check, such as "mode", "reason" and "cost_usd".
        checks: The result of each of the batch's checks by name, with `passed`, `reason` and `metadata`.
            One that raised has its `error` and `traceback`.
    """

    table: pd.DataFrame
    failures: pd.DataFrame
    verdict: dict[str, Any]
    checks: dict[str, CheckResult]

    def __repr__(self) -> str:
        verdict = self.verdict
        errors = "".join(f"{name}: {each.error}\n" for name, each in self.checks.items() if each.error)
        return (
            f"{counted(verdict['total'], 'row')}: {verdict['bought']:,} bought, "
            f"{verdict['reused']:,} reused; "
            f"{dollars(verdict['cost_usd'])} spent.{describe_savings(verdict)} "
            f"Verdict: {verdict['mode']}. {verdict['reason']}\n{errors}"
            "See .table, .failures and .verdict."
        )


@contextmanager
def local_job(definition: BatchDefinition, provider: ProviderSettings, store_url: str) -> Iterator[Job]:
    """A new job that shares the store's answers, and no deployment's plans."""
    with Store(store_url) as store, rare_collections(), naming_full_temporary_disk():
        try:
            yield Job(definition, provider, store, uuid.uuid4().hex).aside(RUN)
        except BatchError as error:
            error.args = (as_keywords(str(error)),)
            raise


def send_with_bar(job: Job, report: PlanReport, name: str) -> None:
    to_send = report.to_send + report.in_flight + report.to_escalate
    with _Bar(desc=name, total=to_send, unit=" rows", disable=not to_send) as bar:

        def show(progress: Progress) -> None:
            notes = [f"{progress.failed:,} failed" * bool(progress.failed), progress.activity]
            spent = "cost unknown" if progress.spent_usd is None else f"{dollars(progress.spent_usd)} spent"
            bar.set_postfix_str(", ".join(filter(None, [spent, *notes])), refresh=False)
            bar.update(min(to_send, progress.done) - bar.n)

        job.send(on_progress=show)


def run(job: Job, source: object, options: PlanOptions, load: LoadTable) -> RunResult:
    send_with_bar(job, job.plan(source, options, load=load), job.definition.name)
    with job.plans.gate(), job.judge() as judgement:
        keep_answers(job.plans.contents(judgement.plan), judgement)
        by_cause = {group.cause: group.rows for group in judgement.census.overview.failures}
        verdict = judgement.verdict.entries() | {"reason": as_keywords(judgement.verdict.reason)}
        return RunResult(
            table=as_frame(judgement.tables.results()),
            failures=as_frame(judgement.tables.failures()),
            verdict=verdict | ({"failures_by_cause": by_cause} if by_cause else {}),
            checks={
                name: replace(each, reason=as_keywords(each.reason))
                for name, each in judgement.checks.items()
            },
        )
