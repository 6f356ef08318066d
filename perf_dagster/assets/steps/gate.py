"""The gate's step: publish or hold, and report the verdict as the `commit` check."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from perf_dagster.assets import markdown
from perf_dagster.assets.layout import CHECK, SENDS_AT_GATE_TAG, Layout
from perf_dagster.assets.run_config import steps_for
from perf_dagster.assets.steps.buckets import log_buckets, send
from perf_dagster.assets.steps.checks import check_results
from perf_dagster.assets.steps.context import open_job, period_of
from perf_dagster.assets.steps.sink import sink_for
from perf_dagster.engine.errors import UnusablePlanError
from perf_dagster.policy import CommitMode
from perf_dagster.results.amounts import dollars
from perf_dagster.results.savings import describe_savings


def run_gate(context: dg.AssetExecutionContext, layout: Layout) -> Iterator[Any]:
    period = period_of(context, layout)
    with open_job(context, layout, period) as job:
        if period and SENDS_AT_GATE_TAG in context.run.tags:
            buckets = range(layout.definition.buckets)
            send(context, layout, job, buckets)
            log_buckets(context, layout, job, buckets)
        sink = sink_for(context, layout, job)
        checks = {}
        metadata: dict[str, Any]
        try:
            judgement = yield from job.publish(sink)
        except UnusablePlanError as error:
            mode, reason, bill = CommitMode.HOLD, str(error), ""
            metadata = {"mode": mode.value, "reason": reason}
        else:
            verdict, checks = judgement.verdict, judgement.checks
            mode, reason, metadata = verdict.mode, verdict.reason, verdict.entries() | sink.failures_by_cause
            if labels := metadata.get("agreement_by_label"):
                table = markdown.table(list(labels[0]), (list(each.values()) for each in labels))
                metadata["agreement_by_label"] = dg.MetadataValue.md(table)
            bill = (
                f"{verdict.bought:,} bought, {verdict.reused:,} reused; "
                f"{dollars(verdict.cost_usd)} spent.{describe_savings(verdict.savings)} "
            )
    log = {CommitMode.ALL: context.log.info, CommitMode.PARTIAL: context.log.warning}.get(
        mode, context.log.error
    )
    message = f"{'Held' if mode is CommitMode.HOLD else 'Published'}. {bill}{reason}"
    steps = steps_for(reason, layout, period)
    log(message + steps)
    yield from check_results(layout, period, checks)
    yield dg.AssetCheckResult(
        check_name=CHECK,
        asset_key=layout.key,
        passed=mode is CommitMode.ALL,
        severity=dg.AssetCheckSeverity.WARN if mode is CommitMode.PARTIAL else dg.AssetCheckSeverity.ERROR,
        description=markdown.prose(message) + steps,
        metadata=metadata,
    )
