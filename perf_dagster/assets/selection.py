"""What a batch's schedule runs by default. A job can hold assets of only one partitioning."""

import dagster as dg

from perf_dagster.assets.layout import BUCKET_COUNT_TAG, BUCKETS_TAG, Layout

_Selection = dg.AssetSelection


def own_assets(layout: Layout) -> dg.AssetSelection:
    """With time partitions the buckets are left out, and the gate sends for them."""
    keys = [layout.plan_key, layout.key, layout.failures_key]
    return _Selection.assets(*keys, *([] if layout.periods else [layout.buckets_key]))


def neighbours(layout: Layout) -> dg.AssetSelection:
    """The source and what lies downstream, as far as they fit in the batch's job."""
    any_buckets = _Selection.tag(BUCKETS_TAG, "")
    fits = _partitioned("none")
    passed_over: dg.AssetSelection
    if layout.periods is None:
        fits |= _Selection.tag(BUCKET_COUNT_TAG, str(layout.definition.buckets))
        passed_over = _Selection.assets()
    else:
        fits |= _partitioned("time")
        passed_over = any_buckets & _partitioned("multipartitions")
    downstream = _Selection.assets(layout.key, layout.failures_key).downstream()
    left_out = downstream - fits - passed_over
    # What follows them would be built on stale data, and a plan is of no use without its buckets.
    selection = (downstream & fits) - left_out.downstream() - (left_out & any_buckets).upstream(1)
    if layout.source.key is None or not layout.source.joins_schedule:
        return selection
    source = _Selection.assets(layout.plan_key).upstream(1, include_self=False).materializable() & fits
    # Another batch's table is made by that batch's own schedule.
    others_tables = any_buckets.downstream(1).required_multi_asset_neighbors()
    return selection | (source - others_tables).required_multi_asset_neighbors()


def _partitioned(kind: str) -> dg.AssetSelection:
    return _Selection.from_string(f'partitions:"{kind}"')
