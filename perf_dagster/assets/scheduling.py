"""A batch's job and schedule. A Dagster job can hold assets of only one partitioning."""

from typing import Any

import dagster as dg

from perf_dagster.assets.layout import BUCKET_COUNT_TAG, BUCKETS_TAG, SENDS_AT_GATE_TAG, Layout

_Selection = dg.AssetSelection


def build_job(layout: Layout, name: str, selection: dg.AssetSelection) -> Any:
    return dg.define_asset_job(
        name,
        selection,
        description=f"Plans, sends, judges and publishes {layout.key.to_user_string()}.",
        tags={SENDS_AT_GATE_TAG: "true"} if layout.partitions_def else None,
    )


def build_schedule(
    layout: Layout, cron: str, selection: Any, name: str | None, options: dict[str, Any]
) -> dg.ScheduleDefinition:
    name = name or f"{layout.identifier}_schedule"
    others = _neighbours(layout) if selection is None else _Selection.from_coercible(selection)
    job = build_job(layout, f"{name}_job", own_assets(layout) | others)
    periods = layout.partitions_def
    if isinstance(periods, dg.TimeWindowPartitionsDefinition) and options.get("execution_timezone") is None:
        options = options | {"execution_timezone": periods.timezone}

    @dg.schedule(cron, name=name, job=job, **options)
    def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | list[dg.RunRequest] | dg.SkipReason:
        if periods is None:
            first, last = layout.bucket_names[0], layout.bucket_names[-1]
            tags = {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}
            return dg.RunRequest(tags=tags)
        if isinstance(periods, dg.TimeWindowPartitionsDefinition):
            with dg.partition_loading_context(context.scheduled_execution_time):
                period = periods.get_last_partition_key()
            return (
                dg.RunRequest(partition_key=period)
                if period
                else dg.SkipReason("No partition has ended yet.")
            )
        instance = context.instance if isinstance(periods, dg.DynamicPartitionsDefinition) else None
        keys = periods.get_partition_keys(dynamic_partitions_store=instance)
        return [dg.RunRequest(run_key=key, partition_key=key) for key in keys] or dg.SkipReason(
            "No partitions."
        )

    return tick


def own_assets(layout: Layout) -> dg.AssetSelection:
    """With a `partitions_def` the buckets are left out, and the gate sends for them."""
    keys = [layout.plan_key, layout.key, layout.failures_key]
    return _Selection.assets(*keys, *([] if layout.partitions_def else [layout.buckets_key]))


def _neighbours(layout: Layout) -> dg.AssetSelection:
    """The source, `deps` and what lies downstream, as far as they fit in the batch's job."""
    any_buckets = _Selection.tag(BUCKETS_TAG, "")
    fits = _partitioned("none")
    passed_over: dg.AssetSelection
    if layout.partitions_def is None:
        fits |= _Selection.tag(BUCKET_COUNT_TAG, str(layout.definition.buckets))
        passed_over = _Selection.assets()
    else:
        kinds: dict[type, str] = {
            dg.StaticPartitionsDefinition: "static",
            dg.DynamicPartitionsDefinition: "dynamic",
        }
        fits |= _partitioned(kinds.get(type(layout.partitions_def), "time")) - any_buckets
        passed_over = any_buckets & _partitioned("multipartitions")
    downstream = _Selection.assets(layout.key, layout.failures_key).downstream()
    left_out = downstream - fits - passed_over
    # What follows them would be built on stale data, and a plan is of no use without its buckets.
    selection = (downstream & fits) - left_out.downstream() - (left_out & any_buckets).upstream(1)
    source: dg.AssetSelection
    source = _Selection.assets(layout.plan_key).upstream(1, include_self=False).materializable() & fits
    if layout.source.key is not None and not layout.source.joins_schedule:
        source -= _Selection.assets(layout.source.key)
    # Another batch's table is made by that batch's own schedule.
    others_tables = any_buckets.downstream(1).required_multi_asset_neighbors()
    return selection | (source - others_tables).required_multi_asset_neighbors()


def _partitioned(kind: str) -> dg.AssetSelection:
    return _Selection.from_string(f'partitions:"{kind}"')
