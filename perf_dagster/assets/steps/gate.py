"""The gate's step: judge the plan, write the failures, and publish or hold."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import dagster as dg
import pyarrow as pa

from perf_dagster.assets.layout import CHECK, SENDS_AT_GATE_TAG, Layout, path_of_period
from perf_dagster.assets.steps import previews
from perf_dagster.assets.steps.buckets import log_buckets, send
from perf_dagster.assets.steps.context import job_id, open_batch, period_of
from perf_dagster.engine.gate import Judgement, UnusablePlanError, Verdict, judge
from perf_dagster.policy import CommitMode
from perf_dagster.results.parquet import write_parquet
from perf_dagster.results.tables import as_frame


def run_gate(context: dg.AssetExecutionContext, layout: Layout) -> Iterator[Any]:
    period = period_of(context, layout)
    with open_batch(context, layout, period) as batch:
        if period and SENDS_AT_GATE_TAG in context.run.tags:
            buckets = range(layout.definition.buckets)
            send(context, layout, batch, buckets)
            log_buckets(context, layout, batch, buckets)
        try:
            with judge(batch, job_id(context)) as judgement:
                mode, metadata = judgement.verdict.decision.mode, _verdict_metadata(judgement)
                yield _failures(layout, judgement, period)
                if mode is not CommitMode.HOLD:
                    yield _table(layout, judgement, period)
                judgement.record()
        except UnusablePlanError as error:
            mode, metadata = CommitMode.HOLD, {"mode": CommitMode.HOLD.value, "reason": str(error)}
    log = {CommitMode.ALL: context.log.info, CommitMode.PARTIAL: context.log.warning}.get(
        mode, context.log.error
    )
    log(f"{'Held' if mode is CommitMode.HOLD else 'Published'}. {metadata['reason']}")
    yield dg.AssetCheckResult(
        check_name=CHECK,
        asset_key=layout.key,
        passed=mode is CommitMode.ALL,
        severity=dg.AssetCheckSeverity.WARN if mode is CommitMode.PARTIAL else dg.AssetCheckSeverity.ERROR,
        description=metadata["reason"],
        metadata=metadata,
    )


def _verdict_metadata(judgement: Judgement) -> dict[str, Any]:
    verdict = judgement.verdict
    summary = verdict.summary
    metadata: dict[str, Any] = {
        "mode": verdict.decision.mode.value,
        "reason": verdict.decision.reason,
        "total": verdict.total,
        "ok": summary.ok,
        "retryable": summary.retryable,
        "permanent": summary.permanent,
        "quarantined": summary.quarantined,
        "pending": verdict.total - summary.total,
        "failure_rate": summary.failure_rate,
        "new": verdict.new,
        "new_failed": verdict.new_failed,
        **_costs(verdict),
    }
    if judgement.overview.failures:
        metadata["failures_by_cause"] = previews.failures(judgement.overview.failures)
    return metadata


def _costs(verdict: Verdict) -> dict[str, Any]:
    return {
        "cost_usd": previews.dollars(verdict.job_cost_usd),
        "total_cost_usd": previews.dollars(verdict.total_cost_usd),
    }


def _failures(layout: Layout, judgement: Judgement, period: str) -> dg.Output[Any]:
    summary, groups = judgement.verdict.summary, judgement.overview.failures
    chunks, _, metadata = _described(judgement.failures(), layout, period, summary.total - summary.ok)
    if groups:
        metadata["failures_by_cause"] = previews.failures(groups)
    frame = as_frame(chunks, len(layout.definition.rows.key_columns))
    return dg.Output(frame, output_name="failures", metadata=metadata)


def _table(layout: Layout, judgement: Judgement, period: str) -> dg.Output[Any]:
    verdict = judgement.verdict
    chunks, schema, metadata = _described(judgement.results(), layout, period, verdict.summary.ok)
    carried = schema.names[: schema.names.index(layout.definition.output.fields[0].name)]
    metadata |= _costs(verdict)
    for name, counts in judgement.overview.labels.items():
        if counts:
            metadata[f"{name}_distribution"] = previews.distribution(counts)
    if lineage := previews.lineage(layout, carried):
        metadata["dagster/column_lineage"] = lineage
    if layout.destination is None:
        return dg.Output(as_frame(chunks, len(carried)), output_name="result", metadata=metadata)
    path = path_of_period(layout.destination, period)
    write_parquet(chunks, path)
    return dg.Output(None, output_name="result", metadata=metadata | {"path": dg.MetadataValue.path(path)})


def _described(
    chunks: Iterator[pa.Table], layout: Layout, period: str, rows: int
) -> tuple[Iterator[pa.Table], pa.Schema, dict[str, Any]]:
    column = layout.definition.partition_column
    if column is not None and layout.periods is not None:
        # Without a zone, as database IO managers write the window's bounds when they delete.
        start = pa.scalar(layout.periods.time_window_for_partition_key(period).start.replace(tzinfo=None))
        chunks = (chunk.append_column(column, pa.repeat(start, len(chunk))) for chunk in chunks)
    first = next(chunks)
    metadata: dict[str, Any] = {
        "dagster/row_count": rows,
        "dagster/column_schema": previews.column_schema(first.schema),
    }
    if len(first):
        metadata["preview"] = previews.rows(first)
    return chain([first], chunks), first.schema, metadata
