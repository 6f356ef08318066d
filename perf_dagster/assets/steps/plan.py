"""The plan asset's step."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from perf_dagster.assets import markdown
from perf_dagster.assets.layout import Layout, path_of_period
from perf_dagster.assets.run_config import steps_for
from perf_dagster.assets.side_tables import table_loader
from perf_dagster.assets.steps.context import open_job, period_of
from perf_dagster.assets.steps.sink import sink_for
from perf_dagster.engine.errors import GuardError
from perf_dagster.engine.job import Job
from perf_dagster.engine.options import PlanOptions
from perf_dagster.engine.planning.planner import PlanReport
from perf_dagster.engine.planning.rebuy import explain_rebuy
from perf_dagster.engine.planning.resume import Why
from perf_dagster.results.amounts import counted

ALWAYS_SHOWN = (Why.NEW_ROW, Why.CHANGED_ROW, Why.CHANGED_DEFINITION)


def run_plan(
    context: dg.AssetExecutionContext, layout: Layout, loaded: Mapping[Any, object]
) -> dg.MaterializeResult[Any]:
    period = period_of(context, layout)
    with open_job(context, layout, period) as job:
        options = PlanOptions(**context.op_execution_context.op_config)
        path, query = layout.source.path, layout.source.query
        source = path_of_period(path, period) if path else query or loaded[layout.source.key]
        if not options.accept_new_store:
            _check_store(context, layout, job)
        report = job.plan(source, options, sink_for(context, layout, job), table_loader(loaded, period))
        context.log.info(_summary(report))
        for name, first in report.of_checks.items():
            context.log.info(f"Asked first, for the check {name}: {_summary(first)}")
        if rebuy := report.plan.summary.rebuy:
            warning = (
                f"{explain_rebuy(report.plan, rebuy)} A sample of buckets can run, but the whole job would "
                "stop. To buy them all again, run with accept_rebuy: true."
            )
            context.log.warning(warning + steps_for(warning, layout, period))
        return dg.MaterializeResult(metadata=_metadata(report, job))


def _check_store(context: dg.AssetExecutionContext, layout: Layout, job: Job) -> None:
    event = context.instance.get_latest_materialization_event(layout.plan_key)
    last = event.asset_materialization.metadata if event and event.asset_materialization else {}
    if "store_id" in last and last["store_id"].value != job.store.id:
        raise GuardError(
            f"The store at {job.store.db.name} is not the one that this batch last used, so its answers "
            "may all be bought again. Is the disk new, or the working directory another? Point store_url "
            "at the old store, or run with accept_new_store: true."
        )


def _summary(report: PlanReport) -> str:
    claimed = f"{report.in_flight:,} being sent by another run, " if report.in_flight else ""
    unusable = f"{report.unusable:,} unusable, " if report.unusable else ""
    cost = f" Estimated cost: {report.estimate}." if report.estimate.cost_usd else ""
    more = f", {report.to_escalate:,} to escalate" if report.to_escalate else ""
    rows = counted(report.plan.rows, "row")
    answered = f"{report.reused:,} already answered, "
    return f"{rows}: {answered}{unusable}{claimed}{report.to_send:,} to send{more}.{cost}"


def _metadata(report: PlanReport, job: Job) -> dict[str, Any]:
    rebuy = report.plan.summary.rebuy
    rare = {
        "kept": report.kept,
        "to_escalate": report.to_escalate,
        "corrected": report.corrected,
        "duplicates": report.duplicates,
        "unusable_rows": report.unusable,
        "to_buy_again": sum(rebuy.rows_by_bucket) if rebuy else 0,
    }
    metadata: dict[str, Any] = {
        "rows": report.plan.rows,
        "reused": report.reused,
        "in_flight": report.in_flight,
        "to_send": report.to_send,
        **{why.value: report.why[why] for why in Why if why in ALWAYS_SHOWN or report.why[why]},
        **{name: count for name, count in rare.items() if count},
        **{f"{name}_to_send": first.to_send for name, first in report.of_checks.items()},
        "estimated_cost_usd": report.estimate.cost_usd,
        "estimated_cost_low_usd": report.estimate.low_usd,
        "estimated_cost_high_usd": report.estimate.high_usd,
        "estimate_basis": report.estimate.basis,
        "model": job.bound.model,
        "endpoint": job.bound.provider.endpoint.label,
        "plan_id": report.plan.digest,
        "store_id": job.store.id,
        "deployment": job.plans.deployment or "temporary",
    }
    if (upsert := report.plan.summary.upsert) and upsert.cursor:
        metadata["read"] = "from the cursor" if upsert.from_cursor else "the whole source"
    if report.definition_diff:
        metadata["definition_diff"] = dg.MetadataValue.md(markdown.block(report.definition_diff, "diff"))
    if report.example_request is not None and job.definition.previews:
        metadata["example_request"] = dg.MetadataValue.md(markdown.block(report.example_request, "json"))
    return metadata
