"""What every step needs from its run: the batch, the job's id, and the partitions that were asked for."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from perf_dagster.assets.layout import Layout
from perf_dagster.assets.providers import Provider
from perf_dagster.assets.resource import BatchResource
from perf_dagster.engine.batch import Batch
from perf_dagster.engine.collector import rare_collections
from perf_dagster.records import BatchError
from perf_dagster.store import Store


@contextmanager
def open_batch(context: dg.AssetExecutionContext, layout: Layout, period: str) -> Iterator[Batch]:
    """An error that the user can put right fails the step in its own words, and is not retried."""
    resource = getattr(context.resources, layout.store_key)
    provider = getattr(context.resources, layout.provider_key)
    try:
        if not isinstance(resource, BatchResource):
            raise BatchError(f"The resource {layout.store_key!r} must be a BatchResource.")
        if not isinstance(provider, Provider):
            raise BatchError(
                f"The resource {layout.provider_key!r} must be an OpenAIProvider or an AnthropicProvider. "
                "If that key is taken, name another in provider_key."
            )
        settings = provider.settings(embeds=layout.definition.output.embeds)
        with Store(resource.store_url) as store, rare_collections():
            store.db.warn = context.log.warning
            yield Batch(layout.definition, settings, store, period)
    except BatchError as error:
        raise dg.Failure(str(error), allow_retries=False) from None


def job_id(context: dg.AssetExecutionContext) -> str:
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
    if layout.periods is not None:
        raise dg.Failure("This batch has time partitions, so a run must name one.", allow_retries=False)
    return []


def period_of(context: dg.AssetExecutionContext, layout: Layout) -> str:
    """For the plan and the gate, which take one time partition a run."""
    if layout.periods is None:
        return ""
    period, *others = named_partitions(context, layout)
    if others:
        raise dg.Failure(
            "Each time partition needs a run of its own. Launch a backfill.", allow_retries=False
        )
    return period
