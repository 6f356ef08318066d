"""The options that place a batch in Dagster's graph. Those of the batch itself are in `engine/options.py`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import dagster as dg
from upath import UPath

from perf_dagster.engine.declaring import LIST, NAME, Rule, option
from perf_dagster.warehouse import SqlTable

STORE_RESOURCE = "batch"

Periods = dg.TimeWindowPartitionsDefinition | dg.StaticPartitionsDefinition | dg.DynamicPartitionsDefinition
_PERIODS = Rule("a time-window, static or dynamic definition", lambda value: isinstance(value, Periods))


@dataclass(frozen=True, kw_only=True)
class AssetOptions:
    provider_key: str = option("llm", "The resource key of the provider.", NAME)
    store_key: str = option(STORE_RESOURCE, "The resource key of the BatchResource.", NAME)
    destination: str | PathLike[str] | UPath | SqlTable | None = option(
        None, "A Parquet file or a SqlTable, in place of the IO manager."
    )
    deps: Sequence[Any] | None = option(None, "Other assets that the plan reads, as a query does.", LIST)
    partitions_def: Periods | None = option(None, "A plan, verdict and table for each partition.", _PERIODS)
    key_prefix: str | Sequence[str] | None = option(None, "For all four assets.")
    group_name: str | None = option(None, "For all four assets.")
    description: str | None = option(None, "Of the result.")
    io_manager_key: str | None = option(None, "For the result and the failures.")
    tags: Mapping[str, str] | None = option(None, "For all four assets.", verbatim=True)
    owners: Sequence[str] | None = option(None, "For all four assets.")
    pool: str | None = option(None, "The concurrency pool of the steps that send.")
    automation_condition: dg.AutomationCondition[Any] | None = option(None, "For all four assets.")
