"""The buckets asset's steps: send, then record each bucket."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import dagster as dg

from perf_dagster.assets.layout import BUCKET, DATE, Layout
from perf_dagster.assets.steps import previews
from perf_dagster.assets.steps.context import job_id, named_partitions, open_batch
from perf_dagster.assets.steps.watch import run_to_end
from perf_dagster.engine.batch import Batch
from perf_dagster.engine.gate import SupersededError, plan_of_job
from perf_dagster.engine.sample import sample_buckets
from perf_dagster.engine.sending.books import bucket_tallies
from perf_dagster.engine.sending.step import Step
from perf_dagster.policy import plan_shards


def run_buckets(context: dg.AssetExecutionContext, layout: Layout, worker: int) -> None:
    worker_of = plan_shards(layout.definition.workers, layout.definition.buckets).worker_of_bucket
    for period, buckets in _asked_for(context, layout).items():
        with open_batch(context, layout, period) as batch:
            send(context, layout, batch, [bucket for bucket in buckets if worker_of[bucket] == worker])


def record_buckets(context: dg.AssetExecutionContext, layout: Layout) -> None:
    named = named_partitions(context, layout)
    for period, buckets in _asked_for(context, layout).items():
        with open_batch(context, layout, period) as batch:
            if not named:  # Dagster takes metadata by partition only in a run that names them
                log_buckets(context, layout, batch, buckets)
                continue
            for bucket, metadata in _metadata(context, batch, buckets):
                context.add_asset_metadata(metadata, partition_key=layout.bucket_partition(period, bucket))


def send(context: dg.AssetExecutionContext, layout: Layout, batch: Batch, buckets: Collection[int]) -> None:
    batch.check_can_send()
    job = job_id(context)
    try:
        plan = plan_of_job(batch, job)
    except SupersededError as error:
        context.log.warning(f"Nothing is sent. {error}")  # the gate holds, and says the same
        return
    step = Step(batch, plan, job, buckets)
    run_to_end(context, step)
    if step.error is not None:
        try:
            log_buckets(context, layout, batch, sorted(step.finished_buckets()))
        finally:
            raise step.error


def log_buckets(
    context: dg.AssetExecutionContext, layout: Layout, batch: Batch, buckets: Collection[int]
) -> None:
    for bucket, metadata in _metadata(context, batch, buckets):
        partition = layout.bucket_partition(batch.period, bucket)
        context.log_event(dg.AssetMaterialization(layout.buckets_key, partition=partition, metadata=metadata))


def _asked_for(context: dg.AssetExecutionContext, layout: Layout) -> dict[str, list[int]]:
    """Buckets by time partition. A run that names none takes them all."""
    asked: dict[str, list[int]] = defaultdict(list)
    for key in named_partitions(context, layout) or layout.bucket_names:
        parts = key.keys_by_dimension if isinstance(key, dg.MultiPartitionKey) else {BUCKET: key, DATE: ""}
        asked[parts[DATE]].append(int(parts[BUCKET]))
    return asked


def _metadata(
    context: dg.AssetExecutionContext, batch: Batch, buckets: Collection[int]
) -> Iterator[tuple[int, dict[str, Any]]]:
    job = job_id(context)
    plan = batch.plans.for_job(job) if buckets else None
    if plan is None:
        return
    tallies = bucket_tallies(batch.stored.ledger(job))
    samples = dict(sample_buckets(batch, plan, buckets))
    for bucket in buckets:
        tally = tallies[bucket]
        metadata: dict[str, Any] = {
            "rows": plan.summary.rows_by_bucket[bucket],
            "bought": tally.replies,
            "failed": tally.failures,
            "cost_usd": None if tally.unpriced else previews.dollars(tally.cost_usd),
        }
        if sample := samples.get(bucket):
            tables = {"answers": sample.answers, "failures": sample.failures}
            metadata |= {name: previews.rows(table) for name, table in tables.items() if len(table)}
        yield bucket, metadata
