"""Durations, time partitions and the schedule in YAML."""

from datetime import timedelta
from typing import Annotated, Literal

import dagster as dg

from perf_dagster.assets.batches import LLMBatch

_PERIODS = {
    "hourly": dg.HourlyPartitionsDefinition,
    "daily": dg.DailyPartitionsDefinition,
    "weekly": dg.WeeklyPartitionsDefinition,
    "monthly": dg.MonthlyPartitionsDefinition,
}


class DurationAttributes(dg.Model, dg.Resolvable):
    days: float = 0
    hours: float = 0
    minutes: float = 0
    seconds: float = 0

    def build(self) -> timedelta:
        return timedelta(**self.model_dump())


class PartitionsAttributes(dg.Model, dg.Resolvable):
    """As Dagster's DailyPartitionsDefinition and its siblings take them."""

    type: Literal["hourly", "daily", "weekly", "monthly"]
    start_date: str
    end_date: str | None = None
    timezone: str | None = None
    fmt: Annotated[str | None, dg.Resolver.passthrough()] = None
    minute_offset: int | None = None
    hour_offset: int | None = None
    day_offset: int | None = None
    end_offset: int | None = None

    def build(self) -> dg.TimeWindowPartitionsDefinition:
        periods: dg.TimeWindowPartitionsDefinition = _PERIODS[self.type](
            **self.model_dump(exclude={"type"}, exclude_none=True)
        )
        return periods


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
