"""The component: each attribute becomes the keyword of the same name in `llm_batch`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import dagster as dg
from pydantic import ConfigDict, Field

from perf_dagster.assets.batches import LLMBatch, embedding_batch, llm_batch
from perf_dagster.assets.component.output import OutputFields, output_model
from perf_dagster.assets.component.resources import ProviderAttributes, StoreAttributes
from perf_dagster.assets.component.scaffold import LLMBatchScaffolder
from perf_dagster.assets.component.timing import DurationAttributes, PartitionsAttributes, ScheduleAttributes
from perf_dagster.assets.layout import Source
from perf_dagster.assets.resource import BatchResource
from perf_dagster.policy import CommitPolicy, RetryBudget
from perf_dagster.records import BatchError

_BUILT_HERE = ("name", "source", "source_file", "output_description", "provider", "store", "schedule")
_NOT_FOR_EMBEDDINGS = ("output", "system", "max_output_tokens", "fallback_model")

# What the model reads skips Jinja, which would take {{ for its own and drop a final newline.
Verbatim = Annotated[str | None, dg.Resolver.passthrough()]
FilePath = Annotated[
    Path | None,
    dg.Resolver(
        lambda context, path: path and context.resolve_source_relative_path(path), model_field_type=str
    ),
]


class CommitAttributes(dg.Model, dg.Resolvable):
    max_failure_rate: float = CommitPolicy.max_failure_rate
    allow_partial: bool = CommitPolicy.allow_partial

    def build(self) -> CommitPolicy:
        return CommitPolicy(**self.model_dump())


class RetryAttributes(dg.Model, dg.Resolvable):
    max_retries: int = RetryBudget.max_retries
    max_retry_ratio: float = RetryBudget.max_retry_ratio
    min_retries: int = RetryBudget.min_retries
    max_attempts: int = RetryBudget.max_attempts

    def build(self) -> RetryBudget:
        return RetryBudget(**self.model_dump())


_BUILT = (CommitAttributes, RetryAttributes, DurationAttributes, PartitionsAttributes)


@dg.scaffold_with(LLMBatchScaffolder)
class LLMBatchComponent(dg.Component, dg.Model, dg.Resolvable):
    """Run a model over every row of a table, and publish the answers if few enough rows fail.

    Stored answers are never bought again. Give `prompt` for text or structured answers, or `text` for
    embeddings. The other attributes are the options of `perf_dagster.llm_batch`.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    name: str = Field(description="Of the published asset.")
    source: str | None = Field(default=None, description="The key of the asset to read.")
    source_file: FilePath = Field(default=None, description="A file or glob to read, relative to this file.")
    key: str | list[str] | None = Field(default=None, description="The columns that identify a row.")
    keep: bool | str | list[str] | None = Field(default=None, description="Columns to carry; true for all.")
    prompt: Verbatim = Field(default=None, description="A template such as 'Classify: {text}'.")
    text: Verbatim = Field(default=None, description="In place of prompt, the template of the text to embed.")
    system: Verbatim = None
    output: Annotated[
        dict[str, Any] | None, dg.Resolver(lambda _, fields: fields, model_field_type=OutputFields)
    ] = Field(default=None, description="The fields of the answer. Without them it is text.")
    output_description: Verbatim = None
    model: str | None = None  # type: ignore[assignment]  # hides Resolvable.model
    fallback_model: str | None = None
    max_output_tokens: int | None = None
    params: Annotated[dict[str, Any] | None, dg.Resolver.passthrough()] = None

    provider: ProviderAttributes | None = Field(default=None, description="Without it, the resource 'llm'.")
    provider_key: str | None = Field(default=None, description="A provider among the project's resources.")
    store: StoreAttributes | None = Field(default=None, description="Without it, SQLite in .perf_dagster/.")
    store_key: str | None = Field(default=None, description="A BatchResource among the project's resources.")

    commit: CommitAttributes | None = Field(
        default=None, description="Without it, any failure holds the table."
    )
    retries: RetryAttributes | None = None
    max_cost_usd: float | None = None
    buckets: int | None = None
    workers: int | None = None
    window: DurationAttributes | None = None
    wait_budget: DurationAttributes | None = None
    dedupe: bool | None = None
    delivery: Literal["live", "batch_api"] | None = None
    batch_id: str | None = None
    destination: FilePath = Field(default=None, description="A Parquet file to write, relative to this file.")

    schedule: ScheduleAttributes | None = None
    partitions_def: PartitionsAttributes | None = None
    partition_column: str | None = None
    key_prefix: str | list[str] | None = None
    group_name: str | None = None
    description: str | None = None
    io_manager_key: str | None = None
    tags: Annotated[dict[str, str] | None, dg.Resolver.passthrough()] = None
    owners: list[str] | None = None
    pool: str | None = None
    automation_condition: dg.Injected[dg.AutomationCondition | None] = None  # type: ignore[type-arg]

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        options = self._options()
        resources: dict[str, Any] = {}
        # Keys of the batch's own, so that no two components, and no resource in Python, can clash.
        prefix = [self.key_prefix] if isinstance(self.key_prefix, str) else self.key_prefix or []
        own = dg.AssetKey([*prefix, self.name]).to_python_identifier()
        for name, attributes in (("provider", self.provider), ("store", self.store)):
            if attributes is not None and f"{name}_key" in options:
                raise BatchError(f"Give {name} or {name}_key, not both.")
        if self.provider is not None:
            options["provider_key"] = f"{own}_llm"
            resources[f"{own}_llm"] = self.provider.resource()
        if self.store_key is None:
            options["store_key"] = f"{own}_store"
            resources[f"{own}_store"] = self.store.resource() if self.store else BatchResource()
        batch = self._batch(options)
        schedules = [self.schedule.build(batch)] if self.schedule else []
        return dg.Definitions(assets=batch.assets, jobs=[batch.job], schedules=schedules, resources=resources)

    def _options(self) -> dict[str, Any]:
        given = {
            name: getattr(self, name) for name in LLMBatchComponent.model_fields if name not in _BUILT_HERE
        }
        options = {
            name: value.build() if isinstance(value, _BUILT) else value
            for name, value in given.items()
            if value is not None
        }
        if self.output is not None:
            options["output"] = output_model(self.output, self.output_description)
        return options

    def _batch(self, options: dict[str, Any]) -> LLMBatch:
        if self.source is None and self.source_file is None:
            raise BatchError("Give source, an asset's key, or source_file.")
        if self.source_file is None and Source.looks_like_a_file(str(self.source)):
            raise BatchError(f"source is an asset's key. For a file, write source_file: {self.source}")
        source = Source(dg.AssetKey.from_user_string(self.source) if self.source else None, self.source_file)
        if (self.prompt is None) == (self.text is None):
            raise BatchError("Give exactly one of prompt, for answers, and text, for embeddings.")
        if self.prompt is not None:
            return llm_batch(self.name, source=source, **options)
        if extra := [name for name in _NOT_FOR_EMBEDDINGS if name in options]:
            raise BatchError(f"An embedding batch, one with text, takes no {extra[0]}.")
        return embedding_batch(self.name, source=source, **options)
