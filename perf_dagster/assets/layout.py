"""Where a batch sits in the asset graph: its keys, its partitions and its source."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg
from upath import UPath

from perf_dagster.assets.options import AssetOptions
from perf_dagster.engine.bucket_names import bucket_name
from perf_dagster.engine.declaring import check_options
from perf_dagster.engine.definition import BatchDefinition
from perf_dagster.inputs import Location, resolve_path, shown_path
from perf_dagster.inputs.files import SUFFIXES
from perf_dagster.records import BatchError
from perf_dagster.results.destination import refuse_overwriting_source
from perf_dagster.warehouse import SqlQuery, SqlTable

CHECK = "commit"
BUCKET = "bucket"
PLACEHOLDER = "{partition}"
# One job cannot hold assets of two partitionings, so in a partition's own job the gate does the sending.
SENDS_AT_GATE_TAG = "perf_dagster/send_at_gate"
# On each buckets asset, so that a schedule can tell which other batches fit in its job.
BUCKETS_TAG, BUCKET_COUNT_TAG = "perf_dagster/buckets", "perf_dagster/bucket_count"


@dataclass(frozen=True)
class Source:
    key: dg.AssetKey | None = None  # with a path or a query, the asset that writes it
    path: Location | None = None
    joins_schedule: bool = True
    query: SqlQuery | None = None

    @staticmethod
    def looks_like_a_file(text: str) -> bool:
        return text.lower().endswith(SUFFIXES)


@dataclass(frozen=True, kw_only=True)
class Layout(AssetOptions):
    definition: BatchDefinition
    key: dg.AssetKey
    source: Source

    def __post_init__(self) -> None:
        check_options(self)
        if self.definition.partition_column is not None:
            _check_partition_column(self.partitions_def)
        self._check_warehouse_options()
        if (file := self.destination_file) is None:
            return
        if file.suffix.lower() not in (".parquet", ".pq"):
            raise BatchError(f"destination must be the path of a .parquet file, not {shown_path(file)}.")
        if (self.partitions_def is not None) != (PLACEHOLDER in str(file)):
            raise BatchError(
                f"destination must have {PLACEHOLDER} in it if, and only if, there is a partitions_def: "
                "each partition needs a file of its own."
            )
        if self.source.path is not None:
            refuse_overwriting_source(file, self.source.path)

    def _check_warehouse_options(self) -> None:
        definition, query, periods = self.definition, self.source.query, self.partitions_def
        if definition.upserts and self.destination_table is None:
            place = "a Parquet file" if self.destination else "an IO manager"
            raise BatchError(f'write="upsert" needs destination=SqlTable(...): {place} can only be replaced.')
        if self.destination_table and periods and not definition.partition_column:
            raise BatchError(
                'A SqlTable tells its partitions apart by a column. Set one, as in partition_column="day".'
            )
        if query is None:
            return
        if query.cursor and not definition.upserts:
            raise BatchError('A cursor needs write="upsert", or the new rows would replace the whole table.')
        if query.cursor and definition.window:
            raise BatchError("window cannot be used with a cursor, which would not read the expired rows.")
        if query.placeholders and periods is None:
            raise BatchError(f"The query has {{{min(query.placeholders)}}}, which needs a partitions_def.")
        if query.placeholders - {"partition"} and not isinstance(periods, dg.TimeWindowPartitionsDefinition):
            raise BatchError("{partition_start} and {partition_end} need time partitions. Use {partition}.")

    @property
    def destination_table(self) -> SqlTable | None:
        return self.destination if isinstance(self.destination, SqlTable) else None

    @cached_property
    def destination_file(self) -> Location | None:
        return None if isinstance(self.destination, SqlTable | None) else resolve_path(self.destination)

    @property
    def io_manager(self) -> str:
        return self.io_manager_key or "io_manager"

    @property
    def period_dimension(self) -> str:
        """The name, beside the bucket's, of the batch's own partitions in the buckets asset."""
        return "date" if isinstance(self.partitions_def, dg.TimeWindowPartitionsDefinition) else "partition"

    def sibling(self, suffix: str) -> dg.AssetKey:
        *prefix, name = self.key.path
        return dg.AssetKey([*prefix, f"{name}_{suffix}"])

    @property
    def plan_key(self) -> dg.AssetKey:
        return self.sibling("plan")

    @property
    def buckets_key(self) -> dg.AssetKey:
        return self.sibling("buckets")

    @property
    def failures_key(self) -> dg.AssetKey:
        return self.sibling("failures")

    @property
    def identifier(self) -> str:
        """For the names of ops and jobs."""
        return "__".join(self.key.path).replace("-", "_").replace(".", "_")

    @property
    def resource_keys(self) -> set[str]:
        return {self.store_key, self.provider_key, self.second_provider_key or self.provider_key}

    @property
    def second_provider_key(self) -> str | None:
        return self.definition.escalate.provider_key if self.definition.escalate else None

    @property
    def shared_options(self) -> dict[str, Any]:
        """What all four assets are given."""
        return {
            "group_name": self.group_name,
            "tags": self.tags,
            "owners": self.owners,
            "automation_condition": self.automation_condition,
            "code_version": self.definition.code_version,
        }

    @property
    def bucket_tags(self) -> dict[str, str]:
        count = {} if self.partitions_def else {BUCKET_COUNT_TAG: str(self.definition.buckets)}
        return {**(self.tags or {}), BUCKETS_TAG: "", **count}

    @cached_property
    def bucket_names(self) -> list[str]:
        return [bucket_name(bucket, self.definition.buckets) for bucket in range(self.definition.buckets)]

    @cached_property
    def bucket_partitions(self) -> dg.PartitionsDefinition[Any]:
        buckets = dg.StaticPartitionsDefinition(self.bucket_names)
        if self.partitions_def is None:
            return buckets
        return dg.MultiPartitionsDefinition({BUCKET: buckets, self.period_dimension: self.partitions_def})

    def bucket_partition(self, period: str, bucket: int) -> str:
        name = self.bucket_names[bucket]
        return (
            name
            if self.partitions_def is None
            else dg.MultiPartitionKey({BUCKET: name, self.period_dimension: period})
        )


def asset_key(prefix: str | Sequence[str] | None, name: str) -> dg.AssetKey:
    return dg.AssetKey([*([prefix] if isinstance(prefix, str) else prefix or []), name])


def path_of_period(path: Location, period: str) -> Location:
    if not period or PLACEHOLDER not in str(path):
        return path
    if ".." in period.replace("\\", "/").split("/"):
        raise BatchError(f"The partition key {period!r} would lead out of the folder of {shown_path(path)}.")
    return (
        path.with_segments(str(path).replace(PLACEHOLDER, period))
        if isinstance(path, UPath)
        else Path(str(path).replace(PLACEHOLDER, period))
    )


def _check_partition_column(periods: object) -> None:
    if periods is None:
        raise BatchError("partition_column needs a partitions_def.")
    if not isinstance(periods, dg.TimeWindowPartitionsDefinition):
        return
    minute, hour, *_ = [*periods.cron_schedule.replace("@hourly", "0 *").split(), ""]
    zone, years = ZoneInfo(periods.timezone), range(periods.start.year, datetime.now().year + 2)
    offsets = {zone.utcoffset(datetime(year, month, 1)) for year in years for month in (1, 7)}
    if len(offsets) > 1 and (hour in ("*", "*/1") or minute.startswith("*")):
        raise BatchError(
            f"partition_column holds each window's start on the local clock, and in {periods.timezone} an "
            "hour comes twice when the clocks go back. A database would delete the first for the second. "
            'Give the partitions timezone="UTC", or write files and leave partition_column out.'
        )
