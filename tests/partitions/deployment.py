"""Definitions, an instance, and runs launched as the scheduler launches them."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import dagster as dg
import pandas as pd

from perf_dagster import llm_batch
from tests.support.pipeline import QUIET

DAILY = dg.DailyPartitionsDefinition("2025-01-01")
DAYS = ["2025-01-01", "2025-01-02", "2025-01-03"]


def tickets_of(period):
    """Ids repeat from one period to the next."""
    return pd.DataFrame({"id": range(10), "text": [f"{period} ticket {id}" for id in range(10)]})


def source_asset(partitions_def=None, **options):
    @dg.asset(partitions_def=partitions_def, **options)
    def tickets(context) -> pd.DataFrame:
        return tickets_of(context.partition_key if partitions_def else "")

    return tickets


def report_asset(name="report", after="triage", **options):
    return dg.asset(name=name, deps=[after], **options)(lambda: dg.MaterializeResult())


def batch_of(source, name="triage", **options):
    usual = {"key": "id", "prompt": "Classify {text}", "model": "model", "buckets": 4}
    return llm_batch(name, source=source, **usual | options)


def materialized(result):
    return {event.asset_key.to_user_string() for event in result.get_asset_materialization_events()}


def four(name):
    return {name, f"{name}_plan", f"{name}_buckets", f"{name}_failures"}


@dataclass
class Deployment:
    tables: Path
    instance: dg.DagsterInstance
    resources: dict

    def define(self, assets, *batches, schedules=()):
        self.definitions = dg.Definitions(
            assets=[*assets, *(asset for batch in batches for asset in batch.assets)],
            jobs=[batch.job for batch in batches],
            schedules=schedules,
            resources=self.resources,
        )
        dg.Definitions.validate_loadable(self.definitions)

    def run(self, job, partition=None, tags=None):
        return self.definitions.resolve_job_def(job).execute_in_process(
            QUIET, self.instance, partition_key=partition, tags=tags, raise_on_error=False
        )

    def materialize(self, *names, partition=None, tags=None):
        options = {"resources": self.resources, "instance": self.instance, "run_config": QUIET, "tags": tags}
        return dg.materialize(self.definitions.assets, selection=names, partition_key=partition, **options)

    def requests(self, at, name="triage_schedule"):
        context = dg.build_schedule_context(
            self.instance if self.instance.is_persistent else None,
            scheduled_execution_time=datetime.fromisoformat(at),
            repository_def=self.definitions.get_repository_def(),
        )
        return self.definitions.resolve_schedule_def(name).evaluate_tick(context).run_requests

    def tick(self, at="2025-01-02T02:00Z", name="triage_schedule"):
        [request] = self.requests(at, name)
        return self.run(f"{name}_job", request.partition_key, request.tags)

    def table(self, *path):
        file = self.tables.joinpath(*path)
        return pd.read_pickle(file) if file.exists() else None
