"""Partitions and the schedule in YAML."""

from typing import Annotated, Any, Literal

import dagster as dg

from perf_dagster.assets.batches import LLMBatch
from perf_dagster.assets.component.attributes import Attributes, given
from perf_dagster.records import BatchError

_KINDS: dict[str, Any] = {
    "hourly": dg.HourlyPartitionsDefinition,
    "daily": dg.DailyPartitionsDefinition,
    "weekly": dg.WeeklyPartitionsDefinition,
    "monthly": dg.MonthlyPartitionsDefinition,
    "static": dg.StaticPartitionsDefinition,
    "dynamic": dg.DynamicPartitionsDefinition,
}
_NEEDS = {"static": "partition_keys", "dynamic": "name"}


class PartitionsAttributes(Attributes):
    """As Dagster's DailyPartitionsDefinition, StaticPartitionsDefinition and their siblings take them."""

    type: Literal["hourly", "daily", "weekly", "monthly", "static", "dynamic"]
    partition_keys: Annotated[list[str] | None, dg.Resolver.passthrough()] = None
    name: str | None = None
    start_date: str | None = None
    end_date: str | None = None
    timezone: str | None = None
    fmt: Annotated[str | None, dg.Resolver.passthrough()] = None
    minute_offset: int | None = None
    hour_offset: int | None = None
    day_offset: int | None = None
    end_offset: int | None = None

    def build(self) -> Any:
        options = given(self, leave_out=["type"])
        if (needed := _NEEDS.get(self.type, "start_date")) not in options:
            raise BatchError(f"A {self.type} partitions_def needs {needed}.")
        return _KINDS[self.type](**options)


class ScheduleAttributes(dg.Model, dg.Resolvable):
    cron: str
    timezone: str | None = None
    selection: str | None = None
    running: bool = False

    def build(self, batch: LLMBatch) -> dg.ScheduleDefinition:
        status = dg.DefaultScheduleStatus.RUNNING if self.running else dg.DefaultScheduleStatus.STOPPED
        return batch.schedule(
            self.cron, selection=self.selection, execution_timezone=self.timezone, default_status=status
        )
