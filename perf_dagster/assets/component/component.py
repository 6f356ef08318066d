"""The component: each attribute becomes the keyword of the same name in `llm_batch`."""

from collections.abc import Mapping
from typing import Annotated, Any

import dagster as dg
from pydantic import ConfigDict, Field, create_model

from perf_dagster.assets.batches import LLMBatch, embedding_batch, llm_batch
from perf_dagster.assets.component.attributes import attribute_fields, given, located
from perf_dagster.assets.component.checks import CheckAttributes, TableName
from perf_dagster.assets.component.fewer_calls import DistillAttributes, EscalateAttributes
from perf_dagster.assets.component.output import OutputFields, output_model
from perf_dagster.assets.component.resources import ProviderAttributes, StoreAttributes
from perf_dagster.assets.component.scaffold import LLMBatchScaffolder
from perf_dagster.assets.component.timing import PartitionsAttributes, ScheduleAttributes
from perf_dagster.assets.component.warehouse import QueryAttributes, TableAttributes
from perf_dagster.assets.layout import Source, asset_key
from perf_dagster.assets.options import AssetOptions
from perf_dagster.assets.resource import BatchResource
from perf_dagster.engine.options import CommonOptions, GenerationOptions
from perf_dagster.records import BatchError

_BUILT_HERE = (
    "name",
    "source",
    "source_file",
    "source_query",
    "destination_table",
    "output_description",
    "provider",
    "store",
    "schedule",
)
_NOT_FOR_EMBEDDINGS = ("output", *GenerationOptions.__annotations__)


# What the model reads skips Jinja, which would take {{ for its own and drop a final newline.
Verbatim = Annotated[str | None, dg.Resolver.passthrough()]
FilePath = Annotated[Any, dg.Resolver(located, model_field_type=str)]


class _Component(dg.Component, dg.Model, dg.Resolvable):
    """Run a model over every row of a table, and publish the answers if few enough rows fail.

    Stored answers are never bought again. Give `prompt` for text or structured answers, or `text` for
    embeddings. The other attributes are the options of `perf_dagster.llm_batch`.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    # Only those that YAML spells otherwise than Python. The rest are added below.
    name: str = Field(description="Of the published asset.")
    source: str | None = Field(default=None, description="The key of the asset to read.")
    source_file: FilePath = Field(default=None, description="A file or glob to read, relative to this file.")
    destination: FilePath = Field(default=None, description="A Parquet file to write, relative to this file.")
    source_query: QueryAttributes | None = Field(default=None, description="A query to read.")
    destination_table: TableAttributes | None = Field(default=None, description="A SQL table to write.")
    deps: list[str] | None = Field(default=None, description="The keys of other assets that the plan reads.")
    prompt: Verbatim = Field(default=None, description="A template such as 'Classify: {text}'.")
    text: Verbatim = Field(default=None, description="In place of prompt, the template of the text to embed.")
    output: Annotated[
        dict[str, Any] | None, dg.Resolver(lambda _, fields: fields, model_field_type=OutputFields)
    ] = Field(default=None, description="The fields of the answer. Without them it is text.")
    output_description: Verbatim = None
    checks: list[CheckAttributes] | None = Field(default=None, description="Each an accuracy or a drift.")
    corrections: TableName = Field(default=None, description="The key of an asset, or a file.")
    provider: ProviderAttributes | None = Field(default=None, description="Without it, the resource 'llm'.")
    store: StoreAttributes | None = Field(default=None, description="Without it, SQLite in .perf_dagster/.")
    escalate: EscalateAttributes | None = None  # type: ignore[valid-type]
    distill: DistillAttributes | None = None  # type: ignore[valid-type]
    schedule: ScheduleAttributes | None = None
    partitions_def: PartitionsAttributes | None = None
    automation_condition: dg.Injected[dg.AutomationCondition | None] = None  # type: ignore[type-arg]

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        options = given(self, leave_out=_BUILT_HERE)
        if self.output is not None:
            options["output"] = output_model(self.output, self.output_description)
        if self.deps is not None:
            options["deps"] = list(map(dg.AssetKey.from_user_string, self.deps))
        if self.destination_table is not None:
            if self.destination is not None:
                raise BatchError("Give destination or destination_table, not both.")
            options["destination"] = self.destination_table.build()
        for name, attributes in (("provider", self.provider), ("store", self.store)):
            if attributes is not None and f"{name}_key" in options:
                raise BatchError(f"Give {name} or {name}_key, not both.")
        # Keys of the batch's own, so that no two components, and no resource in Python, can clash.
        own = asset_key(options.get("key_prefix"), self.name).to_python_identifier()
        resources: dict[str, Any] = {}
        if self.provider is not None:
            options["provider_key"] = f"{own}_llm"
            resources[f"{own}_llm"] = self.provider.resource()
        if "store_key" not in options:
            options["store_key"] = f"{own}_store"
            resources[f"{own}_store"] = self.store.resource() if self.store else BatchResource()
        batch = self._batch(options)
        schedules = [self.schedule.build(batch)] if self.schedule else []
        return dg.Definitions(assets=batch.assets, jobs=[batch.job], schedules=schedules, resources=resources)

    def _batch(self, options: Mapping[str, Any]) -> LLMBatch:
        if self.source is None and self.source_file is None and self.source_query is None:
            raise BatchError("Give source, an asset's key, or source_file or source_query.")
        if self.source_file is not None and self.source_query is not None:
            raise BatchError("Give source_file or source_query, not both.")
        if self.source_file is None and Source.looks_like_a_file(str(self.source)):
            raise BatchError(f"source is an asset's key. For a file, write source_file: {self.source}")
        key = dg.AssetKey.from_user_string(self.source) if self.source else None
        source = Source(key, self.source_file, query=self.source_query.build() if self.source_query else None)
        if (self.prompt is None) == (self.text is None):
            raise BatchError("Give exactly one of prompt, for answers, and text, for embeddings.")
        if self.prompt is not None:
            return llm_batch(self.name, source=source, **options)
        if extra := [name for name in _NOT_FOR_EMBEDDINGS if name in options]:
            raise BatchError(f"An embedding batch, one with text, takes no {extra[0]}.")
        return embedding_batch(self.name, source=source, **options)


LLMBatchComponent = create_model(
    "LLMBatchComponent",
    __base__=_Component,
    __module__=__name__,
    __doc__=_Component.__doc__,
    **attribute_fields(CommonOptions, GenerationOptions, AssetOptions, leave_out=_Component.model_fields),
)
dg.scaffold_with(LLMBatchScaffolder)(LLMBatchComponent)
