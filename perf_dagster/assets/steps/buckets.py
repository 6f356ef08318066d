"""The buckets asset's steps: send, then record each bucket."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import dagster as dg

from perf_dagster.assets.layout import BUCKET, Layout
from perf_dagster.assets.steps.context import named_partitions, open_job
from perf_dagster.assets.steps.previews import Previews
from perf_dagster.assets.steps.watch import Watcher, sigterm_as_interrupt
from perf_dagster.engine.errors import SupersededError
from perf_dagster.engine.job import Job
from perf_dagster.engine.judging.buckets import add_inputs, read_buckets
from perf_dagster.engine.judging.tables import SourceColumns
from perf_dagster.results.amounts import rounded
from perf_dagster.store.plans import Plan

MAX_SAMPLED_BUCKETS = 32  # a wider run is not a trial of the prompt, and the gate shows its rows


def run_buckets(context: dg.AssetExecutionContext, layout: Layout, worker: int) -> None:
    for period, buckets in _asked_for(context, layout).items():
        with open_job(context, layout, period) as job:
            send(context, layout, job, buckets, worker)


def record_buckets(context: dg.AssetExecutionContext, layout: Layout) -> None:
    named = named_partitions(context, layout)
    for period, buckets in _asked_for(context, layout).items():
        with open_job(context, layout, period) as job:
            if not named:  # Dagster takes metadata by partition only in a run that names them
                log_buckets(context, layout, job, buckets)
                continue
            for bucket, metadata in _metadata(context, layout, job, buckets):
                context.add_asset_metadata(metadata, partition_key=layout.bucket_partition(period, bucket))


def send(
    context: dg.AssetExecutionContext,
    layout: Layout,
    job: Job,
    buckets: Collection[int],
    worker: int | None = None,
) -> None:
    watcher = Watcher(context, show_activity=layout.definition.previews)
    try:
        with sigterm_as_interrupt():
            job.send(buckets, watcher.on_progress, worker=worker)
    except SupersededError as error:
        context.log.warning(f"Nothing is sent. {error}")  # the gate holds, and says the same
    except BaseException as error:
        try:
            log_buckets(context, layout, job, sorted(job.finished_buckets))
        finally:
            raise error  # whatever became of the logging
    finally:
        watcher.report()


def log_buckets(
    context: dg.AssetExecutionContext, layout: Layout, job: Job, buckets: Collection[int]
) -> None:
    for bucket, metadata in _metadata(context, layout, job, buckets):
        partition = layout.bucket_partition(job.partition.key, bucket)
        context.log_event(dg.AssetMaterialization(layout.buckets_key, partition=partition, metadata=metadata))


def _asked_for(context: dg.AssetExecutionContext, layout: Layout) -> dict[str, list[int]]:
    """Buckets by the batch's own partition. A run that names none takes them all."""
    asked: dict[str, list[int]] = defaultdict(list)
    for key in named_partitions(context, layout) or layout.bucket_names:
        parts = key.keys_by_dimension if isinstance(key, dg.MultiPartitionKey) else {BUCKET: key}
        asked[parts.get(layout.period_dimension, "")].append(int(parts[BUCKET]))
    return asked


def _metadata(
    context: dg.AssetExecutionContext, layout: Layout, job: Job, buckets: Collection[int]
) -> Iterator[tuple[int, dict[str, Any]]]:
    plan = job.plans.for_job(job.id) if buckets else None
    if plan is None:
        return
    if stop := job.checks.stopped_by(plan):
        name, result = stop
        context.log.error(f"No bucket's rows were bought, because of the check {name}. {result.reason}")
        for bucket in buckets:
            yield bucket, {"rows": plan.summary.rows_by_bucket[bucket], "bought": 0, "stopped_by_check": name}
        return
    contents, tallies = job.plans.contents(plan), job.ledger.by_bucket()
    is_sample = len(buckets) <= MAX_SAMPLED_BUCKETS
    read = read_buckets(
        contents, job.reader, buckets if is_sample else _may_have_failures(job, plan, buckets)
    )
    if is_sample:
        add_inputs(SourceColumns(contents, plan.summary.key_columns), read.values())
    previews = Previews(layout, job.partition.key)
    bought = reused = 0
    for bucket in buckets:
        rows, tally, outcomes = plan.summary.rows_by_bucket[bucket], tallies[bucket], read.get(bucket)
        metadata = {
            "rows": rows,
            "bought": tally.replies,
            "failed": outcomes.failed if outcomes else 0,
            "cost_usd": rounded(tally.cost_usd),
        }
        bought += tally.replies
        reused += max(0, rows - tally.replies - (outcomes.unanswered if outcomes else 0))
        yield bucket, metadata | (previews.of_bucket(outcomes) if outcomes and is_sample else {})
    context.log.info(f"{bought:,} bought, {reused:,} reused.")


def _may_have_failures(job: Job, plan: Plan, buckets: Collection[int]) -> set[int]:
    """Reading every reply twice, here and at the gate, would slow the runs in which nothing fails."""
    last = job.plans.last_verdict()
    suspects = {*plan.summary.unusable_buckets, *(last.verdict.failed_buckets if last else ())}
    for unjudged in job.plans.jobs_without_verdict(since=last.at if last else 0):
        tallies = job.stored.ledger(unjudged, job.partition.key).by_bucket()
        suspects.update(bucket for bucket, tally in tallies.items() if tally.failures)
    return suspects.intersection(buckets)
