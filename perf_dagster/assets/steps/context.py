"""What every step takes from its run: the job, and the partitions that were asked for."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import dagster as dg

from perf_dagster.assets.layout import Layout
from perf_dagster.assets.providers import Provider
from perf_dagster.assets.resource import BatchResource
from perf_dagster.assets.run_config import steps_for
from perf_dagster.assets.steps.deployment import adopt_old_plans, deployment_of
from perf_dagster.engine.definition import ProviderSettings
from perf_dagster.engine.errors import GuardError
from perf_dagster.engine.garbage_collection import rare_collections
from perf_dagster.engine.job import Job
from perf_dagster.engine.judging.tables import Partition
from perf_dagster.engine.spill import naming_full_temporary_disk
from perf_dagster.records import BatchError
from perf_dagster.store import Store


@contextmanager
def open_job(context: dg.AssetExecutionContext, layout: Layout, period: str) -> Iterator[Job]:
    """An error that the user can put right fails the step in its own words, and is not retried."""
    resource = getattr(context.resources, layout.store_key)
    try:
        if not isinstance(resource, BatchResource):
            raise BatchError(f"The resource {layout.store_key!r} must be a BatchResource.")
        settings = _settings(context, layout, layout.provider_key)
        if layout.second_provider_key is not None:
            settings = replace(settings, second=_settings(context, layout, layout.second_provider_key))
        with Store(resource.url()) as store, rare_collections(), naming_full_temporary_disk():
            store.db.warn = context.log.warning
            job = Job(
                layout.definition,
                settings,
                store,
                _job_id(context),
                deployment=deployment_of(context.instance),
                partition=_partition(layout, period),
            )
            adopt_old_plans(context.instance, layout.plan_key, job.plans)
            yield job
    except BatchError as error:
        raise dg.Failure(_loggable(error, layout, period), allow_retries=False) from None


def _settings(context: dg.AssetExecutionContext, layout: Layout, key: str) -> ProviderSettings:
    provider = getattr(context.resources, key)
    if not isinstance(provider, Provider):
        raise BatchError(
            f"The resource {key!r} must be a provider, such as OpenAIProvider. "
            "If that key is taken, name another in provider_key."
        )
    return provider.settings(embeds=layout.definition.output.embeds)


def _loggable(error: BatchError, layout: Layout, period: str) -> str:
    message = f"{error}{steps_for(str(error), layout, period)}"
    if layout.definition.previews or isinstance(error, GuardError):
        return message
    print(message, file=sys.stderr)
    return "The step stopped. Its reason may quote rows, and previews is off, so it is on the step's stderr."


def _partition(layout: Layout, period: str) -> Partition:
    if not isinstance(layout.partitions_def, dg.TimeWindowPartitionsDefinition):
        return Partition(period)
    window = layout.partitions_def.time_window_for_partition_key(period)
    # Without a zone, as database IO managers write the window's bounds when they delete.
    return Partition(period, window.start.replace(tzinfo=None), (window.start, window.end))


def _job_id(context: dg.AssetExecutionContext) -> str:
    """A backfill, or a run with its automatic retries. A re-execution by hand is a new job."""
    run = context.run
    while "dagster/retry_number" in run.tags and "dagster/parent_run_id" in run.tags:
        parent = context.instance.get_run_by_id(run.tags["dagster/parent_run_id"])
        if parent is None:
            break
        run = parent
    return run.tags.get("dagster/backfill", run.run_id)


def named_partitions(context: dg.AssetExecutionContext, layout: Layout) -> list[str]:
    if context.has_partition_key or context.has_partition_key_range:
        return list(context.partition_keys)
    if layout.partitions_def is not None:
        raise dg.Failure("This batch has partitions, so a run must name one.", allow_retries=False)
    return []


def period_of(context: dg.AssetExecutionContext, layout: Layout) -> str:
    """For the plan and the gate, which take one of the batch's partitions a run."""
    if layout.partitions_def is None:
        return ""
    period, *others = named_partitions(context, layout)
    if others:
        raise dg.Failure("Each partition needs a run of its own. Launch a backfill.", allow_retries=False)
    return period
