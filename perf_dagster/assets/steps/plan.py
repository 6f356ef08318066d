"""The plan asset's step."""

from typing import Any

import dagster as dg

from perf_dagster.assets import markdown
from perf_dagster.assets.layout import Layout, path_of_period
from perf_dagster.assets.steps import previews
from perf_dagster.assets.steps.context import job_id, open_batch, period_of
from perf_dagster.engine.batch import Batch
from perf_dagster.engine.planning.planner import PlanReport, make_plan
from perf_dagster.engine.planning.resume import Repairs, Why
from perf_dagster.records import BatchError
from perf_dagster.store.submissions import Wish

ALWAYS_SHOWN = (Why.NEW_ROW, Why.CHANGED_ROW, Why.CHANGED_DEFINITION)


def run_plan(context: dg.AssetExecutionContext, layout: Layout, loaded: object) -> dg.MaterializeResult[Any]:
    config = context.op_execution_context.op_config
    period = period_of(context, layout)
    source = loaded if layout.source.path is None else path_of_period(layout.source.path, period)
    with open_batch(context, layout, period) as batch:
        if not config["accept_new_store"]:
            _check_store(context, layout, batch)
        if period and _inserts_by_position(context, layout) and not layout.definition.partition_column:
            raise BatchError(
                "A database IO manager replaces a time partition's rows by a column, and the result has "
                'none. Set partition_column, as in partition_column="day". Nothing was sent.'
            )

        def check_columns(columns: list[str]) -> None:
            if config["accept_new_columns"]:
                batch.stored.set_result_columns(columns)
            elif _inserts_by_position(context, layout):
                _check_columns(batch.stored.result_columns(), columns)

        for wish in Wish:
            if config[f"{wish}_provider_batches"]:
                batch.stored.submissions.wish(wish)
        repairs = Repairs(config["retry_quarantined"], config["redo"])
        report = make_plan(batch, source, job_id(context), repairs, check_columns)
        cost = report.estimate.cost_usd
        claimed = f"{report.in_flight:,} claimed by an earlier run, " if report.in_flight else ""
        context.log.info(
            f"{report.rows:,} rows: {report.reused:,} already answered, {claimed}{report.to_send:,} to send"
            + ("." if cost is None else f", for about ${cost:,.4f}.")
        )
        return dg.MaterializeResult(metadata=_metadata(report, batch))


def _check_store(context: dg.AssetExecutionContext, layout: Layout, batch: Batch) -> None:
    event = context.instance.get_latest_materialization_event(layout.plan_key)
    last = event.asset_materialization.metadata if event and event.asset_materialization else {}
    if "store_id" in last and last["store_id"].value != batch.store.id:
        raise BatchError(
            f"The store at {batch.store.db.name} is not the one that this batch last used, so its answers "
            "may all be bought again. Is the disk new, or the working directory another? Point store_url "
            "at the old store, or run the plan with accept_new_store: true."
        )


def _inserts_by_position(context: dg.AssetExecutionContext, layout: Layout) -> bool:
    """Assumed of every IO manager that is not known to replace a whole file or object."""
    manager = getattr(context.resources, layout.io_manager_key)
    return layout.destination is None and not isinstance(manager, dg.UPathIOManager | dg.InMemoryIOManager)


def _check_columns(before: list[str] | None, now: list[str]) -> None:
    if before is not None and before != now:
        raise BatchError(
            f"The result's columns would change from {before} to {now}. A database IO manager deletes the "
            "old rows and inserts by position, so that could empty or scramble the table. Drop or alter "
            "the table, then run the plan with accept_new_columns: true."
        )


def _metadata(report: PlanReport, batch: Batch) -> dict[str, Any]:
    rare = {"duplicates": report.duplicates, "unusable_rows": report.unusable}
    metadata: dict[str, Any] = {
        "rows": report.rows,
        "reused": report.reused,
        "in_flight": report.in_flight,
        "to_send": report.to_send,
        **{why.value: report.why[why] for why in Why if why in ALWAYS_SHOWN or report.why[why]},
        **{name: count for name, count in rare.items() if count},
        "estimated_cost_usd": previews.dollars(report.estimate.cost_usd),
        "estimate_basis": report.estimate.basis,
        "model": batch.model,
        "endpoint": batch.provider.endpoint.label,
        "plan_id": report.plan.digest,
        "store_id": batch.store.id,
    }
    if report.example_request is not None:
        metadata["example_request"] = dg.MetadataValue.md(markdown.block(report.example_request, "json"))
    return metadata
