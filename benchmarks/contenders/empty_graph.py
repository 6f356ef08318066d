"""Dagster's own time: a graph of the same shape as a batch's, whose steps pass the table on untouched."""

from collections.abc import Iterator
from typing import Any

import dagster as dg
import pandas as pd

from benchmarks.contenders import launch
from benchmarks.contenders.task import Task

task = Task.from_command_line()
ONE_RUN = dg.BackfillPolicy.single_run()
BUCKETS = dg.StaticPartitionsDefinition([f"{bucket:03d}" for bucket in range(256)])


@dg.asset
def tickets() -> pd.DataFrame:
    return pd.read_parquet(task.input)


@dg.asset(backfill_policy=ONE_RUN)
def triage_plan(tickets: pd.DataFrame) -> None:
    pass


@dg.asset(deps=[triage_plan], partitions_def=BUCKETS, backfill_policy=ONE_RUN)
def triage_buckets() -> None:
    pass


@dg.multi_asset(
    outs={"triage": dg.AssetOut(), "triage_failures": dg.AssetOut()},
    deps=[triage_buckets],
    check_specs=[dg.AssetCheckSpec("commit", asset="triage", blocking=True)],
    backfill_policy=ONE_RUN,
)
def triage() -> Iterator[Any]:
    yield dg.Output(pd.DataFrame(), "triage_failures")
    yield dg.Output(pd.DataFrame(), "triage")
    yield dg.AssetCheckResult(passed=True, asset_key="triage")


launch.run(task, launch.job_of(task, [tickets, triage_plan, triage_buckets, triage], {}))
