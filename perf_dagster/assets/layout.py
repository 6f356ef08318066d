"""Where a batch sits in the asset graph: its keys, its partitions and its source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import dagster as dg

from perf_dagster.engine.bucket_names import bucket_name
from perf_dagster.engine.definition import BatchDefinition
from perf_dagster.records import BatchError

STORE_RESOURCE = "batch"
CHECK = "commit"
BUCKET, DATE = "bucket", "date"
PLACEHOLDER = "{partition}"
# One job cannot hold assets of two partitionings, so in a day's own job the gate does the sending.
SENDS_AT_GATE_TAG = "perf_dagster/send_at_gate"
# On each buckets asset, so that a schedule can tell which other batches fit in its job.
BUCKETS_TAG, BUCKET_COUNT_TAG = "perf_dagster/buckets", "perf_dagster/bucket_count"
_FILE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx")


@dataclass(frozen=True)
class Source:
    key: dg.AssetKey | None = None  # with a path, the asset that writes it
    path: Path | None = None
    joins_schedule: bool = True

    @staticmethod
    def looks_like_a_file(text: str) -> bool:
        return text.lower().endswith(_FILE_SUFFIXES)


@dataclass(frozen=True, kw_only=True)
class Layout:
    definition: BatchDefinition
    key: dg.AssetKey
    source: Source
    provider_key: str
    store_key: str
    periods: dg.TimeWindowPartitionsDefinition | None
    destination: Path | None
    io_manager_key: str
    description: str | None
    pool: str | None
    group_name: str | None
    tags: Mapping[str, str] | None
    owners: Sequence[str] | None
    automation_condition: dg.AutomationCondition[Any] | None

    def __post_init__(self) -> None:
        if self.periods is not None and not isinstance(self.periods, dg.TimeWindowPartitionsDefinition):
            raise BatchError(
                "partitions_def must be a time-window definition, such as DailyPartitionsDefinition."
            )
        if self.definition.partition_column is not None and self.periods is None:
            raise BatchError("partition_column needs a partitions_def.")
        if self.destination is None:
            return
        if self.destination.suffix.lower() not in (".parquet", ".pq"):
            raise BatchError(f"destination must be the path of a .parquet file, not {self.destination}.")
        if (self.periods is not None) != (PLACEHOLDER in str(self.destination)):
            raise BatchError(
                f"destination must have {PLACEHOLDER} in it if, and only if, there is a partitions_def: "
                "each partition needs a file of its own."
            )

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
        return {self.store_key, self.provider_key}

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
        count = {} if self.periods else {BUCKET_COUNT_TAG: str(self.definition.buckets)}
        return {**(self.tags or {}), BUCKETS_TAG: "", **count}

    @cached_property
    def bucket_names(self) -> list[str]:
        return [bucket_name(bucket, self.definition.buckets) for bucket in range(self.definition.buckets)]

    @cached_property
    def bucket_partitions(self) -> dg.PartitionsDefinition[Any]:
        buckets = dg.StaticPartitionsDefinition(self.bucket_names)
        if self.periods is None:
            return buckets
        return dg.MultiPartitionsDefinition({BUCKET: buckets, DATE: self.periods})

    def bucket_partition(self, period: str, bucket: int) -> str:
        name = self.bucket_names[bucket]
        return name if self.periods is None else dg.MultiPartitionKey({BUCKET: name, DATE: period})


def path_of_period(path: Path, period: str) -> Path:
    return Path(str(path).replace(PLACEHOLDER, period)) if period else path
