"""`llm_batch` and `embedding_batch`: from a few keywords to assets, a job and a schedule."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import dagster as dg
from pydantic import BaseModel

from perf_dagster.assets.graph import build_assets
from perf_dagster.assets.layout import SENDS_AT_GATE_TAG, STORE_RESOURCE, Layout, Source
from perf_dagster.assets.selection import neighbours, own_assets
from perf_dagster.engine.definition import BatchDefinition
from perf_dagster.inputs import RowSpec
from perf_dagster.policy import VIRTUAL_BUCKETS, CommitPolicy, RetryBudget
from perf_dagster.records import BatchError
from perf_dagster.results.outputs import EmbeddingOutput, ModelOutput, Output, TextOutput

Prompt = str | Callable[[Mapping[str, Any]], Any]


class LLMBatch:
    """A batch's definitions. Add `assets` to `Definitions`, and `job` or a `schedule` if you like."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.key = layout.key
        self.assets = build_assets(layout)
        self.job = self._job(f"{layout.identifier}_job", own_assets(layout))

    def schedule(
        self, cron: str, *, selection: Any = None, name: str | None = None, **options: Any
    ) -> dg.ScheduleDefinition:
        """Run every bucket, in one run, on a cron schedule. With time partitions, of the latest whole one.

        Args:
            selection: The assets to run with the batch's own. By default its source and all that is
                downstream, up to any asset with another kind of partitions.
            options: Passed to `dagster.schedule`, such as `execution_timezone` and `default_status`.
        """
        layout = self._layout
        name = name or f"{layout.identifier}_schedule"
        others = neighbours(layout) if selection is None else dg.AssetSelection.from_coercible(selection)
        job = self._job(f"{name}_job", own_assets(layout) | others)
        if layout.periods is not None and options.get("execution_timezone") is None:
            options["execution_timezone"] = layout.periods.timezone

        @dg.schedule(cron, name=name, job=job, **options)
        def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
            if layout.periods is None:
                first, last = layout.bucket_names[0], layout.bucket_names[-1]
                return dg.RunRequest(
                    tags={
                        "dagster/asset_partition_range_start": first,
                        "dagster/asset_partition_range_end": last,
                    }
                )
            with dg.partition_loading_context(context.scheduled_execution_time):
                period = layout.periods.get_last_partition_key()
            return (
                dg.RunRequest(partition_key=period)
                if period
                else dg.SkipReason("No partition has ended yet.")
            )

        return tick

    def _job(self, name: str, selection: dg.AssetSelection) -> Any:
        return dg.define_asset_job(
            name,
            selection,
            description=f"Plans, sends, judges and publishes {self.key.to_user_string()}.",
            tags={SENDS_AT_GATE_TAG: "true"} if self._layout.periods else None,
        )


SourceLike = (
    dg.AssetsDefinition
    | dg.AssetSpec
    | dg.SourceAsset
    | dg.AssetKey
    | LLMBatch
    | str
    | Sequence[str]
    | Path
    | Source
)


class BatchOptions(TypedDict, total=False):
    """What both kinds of batch take. docs/reference.md gives each default."""

    key: str | Sequence[str] | None
    keep: str | Sequence[str] | bool
    model: str | None
    params: Mapping[str, Any] | None
    provider_key: str
    store_key: str
    buckets: int
    workers: int
    retries: RetryBudget
    commit: CommitPolicy
    window: timedelta | None
    wait_budget: timedelta
    max_cost_usd: float | None
    dedupe: bool
    delivery: Literal["live", "batch_api"]
    batch_id: str | None
    destination: Path | str | None
    partitions_def: dg.TimeWindowPartitionsDefinition | None
    partition_column: str | None
    key_prefix: str | Sequence[str] | None
    group_name: str | None
    description: str | None
    io_manager_key: str | None
    tags: Mapping[str, str] | None
    owners: Sequence[str] | None
    pool: str | None
    automation_condition: dg.AutomationCondition[Any] | None


def llm_batch(
    name: str,
    *,
    source: SourceLike,
    prompt: Prompt,
    output: type[BaseModel] | None = None,
    system: str | None = None,
    max_output_tokens: int | None = None,
    fallback_model: str | None = None,
    **options: Unpack[BatchOptions],
) -> LLMBatch:
    """Run a model over every row of a table, and publish the answers if few enough rows fail.

    Args:
        name: Of the published asset. The others are `<name>_plan`, `<name>_buckets` and `<name>_failures`.
        source: An asset or asset key, loaded by its IO manager; or the `Path` of a file, or a glob.
        prompt: A template such as "Classify: {text}", or a function from a row to text or messages.
        output: A pydantic model, whose fields become columns. Without it there is one, `answer`.
        system: The system prompt.
        max_output_tokens: The cap on each reply. Raising it buys again only the rows that it cut off.
        fallback_model: Used while `model` has refused everything for half of `wait_budget`.
        options: `key`, `model`, `keep`, `commit` and the rest of `BatchOptions`.
    """
    request = {"system": system, "max_output_tokens": max_output_tokens, "fallback_model": fallback_model}
    return _build(
        name, source, prompt, TextOutput() if output is None else ModelOutput(output), request, options
    )


def embedding_batch(
    name: str, *, source: SourceLike, text: Prompt, **options: Unpack[BatchOptions]
) -> LLMBatch:
    """Embed every row of a table, into an `embedding` column. All else is as in `llm_batch`.

    There is no `fallback_model`: two models' vectors cannot be compared.
    """
    return _build(name, source, text, EmbeddingOutput(), {}, options)


def _build(
    name: str,
    source: SourceLike,
    prompt: Prompt,
    output: Output,
    request: dict[str, Any],
    options: BatchOptions,
) -> LLMBatch:
    if unknown := sorted(options.keys() - BatchOptions.__annotations__.keys()):
        raise TypeError(
            f"Unknown option {unknown[0]!r}. Options are {', '.join(BatchOptions.__annotations__)}."
        )
    prefix = options.get("key_prefix") or []
    key = dg.AssetKey([*([prefix] if isinstance(prefix, str) else prefix), name])
    destination, periods = options.get("destination"), options.get("partitions_def")
    definition = BatchDefinition(
        batch_id=options.get("batch_id") or key.to_user_string(),
        rows=RowSpec(key=options.get("key"), prompt=prompt, keep=options.get("keep") or ()),
        output=output,
        model=options.get("model"),
        params=options.get("params") or {},
        buckets=options.get("buckets", VIRTUAL_BUCKETS),
        workers=options.get("workers", 1),
        retries=options.get("retries") or RetryBudget(),
        commit=options.get("commit") or CommitPolicy(),
        window=options.get("window"),
        wait_budget=options.get("wait_budget", timedelta(minutes=10)),
        max_cost_usd=options.get("max_cost_usd"),
        dedupe=options.get("dedupe", False),
        delivery=options.get("delivery", "live"),
        partition_column=options.get("partition_column"),
        **request,
    )
    layout = Layout(
        definition=definition,
        key=key,
        source=_source(source, periods),
        provider_key=options.get("provider_key", "llm"),
        store_key=options.get("store_key", STORE_RESOURCE),
        periods=periods,
        destination=None if destination is None else Path(destination),
        io_manager_key=options.get("io_manager_key") or "io_manager",
        description=options.get("description"),
        pool=options.get("pool"),
        group_name=options.get("group_name"),
        tags=options.get("tags"),
        owners=options.get("owners"),
        automation_condition=options.get("automation_condition"),
    )
    return LLMBatch(layout)


def _source(source: SourceLike, periods: dg.TimeWindowPartitionsDefinition | None) -> Source:
    match source:
        case Source():
            return source
        case os.PathLike():
            return Source(path=Path(source))
        case LLMBatch():
            return Source(source.key, source._layout.destination)
        case dg.AssetsDefinition() if len(source.keys) > 1:
            raise BatchError("source defines several assets. Give the key of the one to read.")
        case dg.AssetsDefinition() | dg.AssetSpec() | dg.SourceAsset():
            # A job holds one partitioning, so a source with another is left to its own schedule.
            return Source(source.key, joins_schedule=source.partitions_def in (None, periods))
        case dg.AssetKey():
            return Source(source)
        case str() if Source.looks_like_a_file(source):
            raise BatchError(f"A text source is an asset key. For a file, give source=Path({source!r}).")
        case str():
            return Source(dg.AssetKey(source.split("/")))
        case list() | tuple() if all(isinstance(part, str) for part in source):
            return Source(dg.AssetKey(source))
    raise BatchError(
        f"source must be an asset, an asset key or a Path, not {type(source).__name__}. To use a table "
        "that is in memory, return it from an asset."
    )
