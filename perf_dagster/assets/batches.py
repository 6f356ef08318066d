"""`llm_batch` and `embedding_batch`, and the `LLMBatch` that they return."""

# So that `inspect.signature`, and Dagster, can read annotations that name what is imported late.
from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property, wraps
from os import PathLike
from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import BaseModel
from upath import UPath

from perf_dagster.assets.graph import build_assets
from perf_dagster.assets.layout import Layout, Source, asset_key
from perf_dagster.assets.options import AssetOptions
from perf_dagster.assets.providers import Provider
from perf_dagster.assets.resource import BatchResource
from perf_dagster.assets.scheduling import build_job, build_schedule, own_assets
from perf_dagster.assets.side_tables import table_loader
from perf_dagster.engine.declaring import values_of
from perf_dagster.engine.definition import BatchDefinition
from perf_dagster.engine.distilling.option import Distill
from perf_dagster.engine.options import CommonOptions, GenerationOptions, PlanOptions, Prompt
from perf_dagster.inputs import is_path, resolve_path
from perf_dagster.records import BatchError
from perf_dagster.results.outputs import EmbeddingOutput, ModelOutput, TextOutput
from perf_dagster.warehouse import SqlQuery

if TYPE_CHECKING:
    from perf_dagster.engine.comparing.report import Comparison
    from perf_dagster.engine.job import Job
    from perf_dagster.engine.run import RunResult


class LLMBatch:
    """A batch. Try it with `run`; add its `assets` to `Definitions`, and its `job` or a `schedule`."""

    def __init__(self, definition: BatchDefinition, source: SourceLike | None, options: AssetOptions) -> None:
        self.key = dg.AssetKey.from_user_string(definition.name)
        self._definition = definition
        self._options = options
        self._source = None if source is None else _source(source, options)
        if source is not None:
            _ = self.assets, self.job  # so that a mistake shows where the batch is defined

    @cached_property
    def assets(self) -> list[dg.AssetsDefinition]:
        return build_assets(self._layout)

    @cached_property
    def job(self) -> Any:
        return build_job(self._layout, f"{self._layout.identifier}_job", own_assets(self._layout))

    def schedule(
        self, cron: str, *, selection: Any = None, name: str | None = None, **options: Any
    ) -> dg.ScheduleDefinition:
        """Run every bucket, in one run, on a cron schedule.

        With time partitions it runs the latest whole one, and with other partitions each of them.

        Args:
            selection: The assets to run with the batch's own. By default its source and all that is
                downstream, up to any asset with another kind of partitions.
            options: Passed to `dagster.schedule`, such as `execution_timezone` and `default_status`.
        """
        return build_schedule(self._layout, cron, selection, name, options)

    def run(
        self,
        source: object,
        *,
        llm: Provider,
        store: BatchResource | None = None,
        tables: Mapping[str, object] | None = None,
        **plan_options: Any,
    ) -> RunResult:
        """Answer a table here and now, with no Dagster run. It publishes nothing.

        Answers are stored as in a pipeline, so neither buys again what the other has.

        Args:
            source: A DataFrame, or any other table or path that a batch can read.
            store: By default `BatchResource()`, the file `.perf_dagster/store.db`.
            tables: By asset key, the labelled rows or corrections that the batch names as assets.
            plan_options: The plan's run config, such as `retry_quarantined=True`.
        """
        from perf_dagster.engine.run import run

        known = [each.name for each in fields(PlanOptions)]
        if unknown := plan_options.keys() - known:
            raise BatchError(
                f"run has no option {min(unknown)!r}. It takes llm, store, tables and the plan's run config: "
                f"{', '.join(known)}. Give the batch's own options, such as model, where it is defined."
            )
        options = PlanOptions(**plan_options)
        loaded = {dg.AssetKey.from_user_string(key): table for key, table in (tables or {}).items()}
        with self._local_job(llm, store) as job:
            return run(job, _table(source), options, table_loader(loaded))

    def compare(
        self,
        labelled: object,
        variants: Mapping[str, Mapping[str, Any]],
        *,
        llm: Provider,
        store: BatchResource | None = None,
        truth: Mapping[str, str] | None = None,
        fields: Sequence[str] | None = None,
    ) -> Comparison:
        """Ask this definition and each variant about the same rows, here and now. Answers are stored.

        Args:
            labelled: A table or a path, with the prompt's inputs and any right values.
            variants: By name, the options that each changes, such as `prompt`, `model` or `llm`.
            truth: For each output field to test, the column of its right values. Without it, the report
                gives each variant's agreement with this definition.
            fields: Without `truth`, the output fields that must agree. By default the labels.
        """
        from perf_dagster.assets.variants import build_variants
        from perf_dagster.engine.comparing.asking import compare

        with self._local_job(llm, store) as job:
            others = build_variants(self._definition, llm, variants)
            return compare(job, _table(labelled), others, truth=truth, fields=fields)

    def _local_job(self, llm: Provider, store: BatchResource | None) -> AbstractContextManager[Job]:
        from perf_dagster.engine.run import local_job

        if not isinstance(llm, Provider) or not isinstance(store, BatchResource | None):
            raise BatchError("llm must be a provider, such as OpenAIProvider(), and store a BatchResource.")
        provider = llm.settings(embeds=self._definition.output.embeds)
        return local_job(self._definition, provider, (store or BatchResource()).url())

    @cached_property
    def _layout(self) -> Layout:
        if self._source is None:
            raise BatchError(f"{self._definition.name} has no `source`, which its assets need. Give it one.")
        options = values_of(self._options, AssetOptions)
        if isinstance(deps := options["deps"], list | tuple):
            options["deps"] = [dep.key if isinstance(dep, LLMBatch) else dep for dep in deps]
        return Layout(definition=self._definition, key=self.key, source=self._source, **options)


SourceLike = (
    dg.AssetsDefinition
    | dg.AssetSpec
    | dg.SourceAsset
    | dg.AssetKey
    | LLMBatch
    | str
    | Sequence[str]
    | PathLike[str]
    | UPath
    | SqlQuery
    | Source
)


@dataclass(frozen=True)
class _Options(CommonOptions, AssetOptions):
    name: str
    _: KW_ONLY
    source: SourceLike | None = None

    def batch(self, **request: Any) -> LLMBatch:
        name = asset_key(self.key_prefix, self.name).to_user_string()
        return LLMBatch(
            BatchDefinition(name=name, **values_of(self, CommonOptions), **request), self.source, self
        )


@dataclass(frozen=True, kw_only=True)
class LLMOptions(_Options, GenerationOptions):
    prompt: Prompt
    output: type[BaseModel] | None = None


@dataclass(frozen=True, kw_only=True)
class EmbeddingOptions(_Options):
    text: Prompt


def _taking[**P, Options](
    group: Callable[P, Options],
) -> Callable[[Callable[[Options], LLMBatch]], Callable[P, LLMBatch]]:
    """Gives a function a dataclass's fields as its parameters, for callers and type checkers alike."""

    def decorate(build: Callable[[Options], LLMBatch]) -> Callable[P, LLMBatch]:
        signature = inspect.signature(group).replace(return_annotation=LLMBatch)

        @wraps(build)
        def take(*args: P.args, **kwargs: P.kwargs) -> LLMBatch:
            if unknown := sorted(kwargs.keys() - signature.parameters.keys()):
                raise TypeError(
                    f"Unknown option {unknown[0]!r}. Options are {', '.join(signature.parameters)}."
                )
            return build(group(*args, **kwargs))

        take.__signature__ = signature  # type: ignore[attr-defined]
        return take

    return decorate


@_taking(LLMOptions)
def llm_batch(options: LLMOptions) -> LLMBatch:
    """Run a model over every row of a table, and publish the answers if few enough rows fail.

    docs/reference.md lists every option. The main ones:

    Args:
        name: Of the published asset. The others are `<name>_plan`, `<name>_buckets` and `<name>_failures`.
        source: An asset or its key, loaded by its IO manager; a file's or a glob's `Path`; or a `SqlQuery`.
        key: The column or columns that identify a row.
        prompt: A template such as "Classify: {text}", or a function from a row to text or messages.
        model: The model to ask.
        output: A pydantic model, whose fields become columns. Without it there is one, `answer`.
    """
    output = TextOutput(options.answer_column) if options.output is None else ModelOutput(options.output)
    options = _with_features_by_name(options)
    return options.batch(prompt=options.prompt, output=output, **values_of(options, GenerationOptions))


@_taking(EmbeddingOptions)
def embedding_batch(options: EmbeddingOptions) -> LLMBatch:
    """Embed every row's `text`, a template or a function, into an `embedding` column.

    All else is as in `llm_batch`. There is no `fallback_model`: two models' vectors cannot be compared.
    """
    return options.batch(prompt=options.text, output=EmbeddingOutput())


def _table(given: object) -> object:
    """Outside a Dagster run, text can only be a path."""
    return resolve_path(given) if isinstance(given, str) else given


def _with_features_by_name(options: LLMOptions) -> LLMOptions:
    """The engine finds the embeddings in the store, and Dagster makes them before the plan."""
    if not isinstance(options.distill, Distill) or (features := options.distill.features) is None:
        return options
    if isinstance(features, str):
        name, key = features, dg.AssetKey.from_user_string(features)
    elif isinstance(features, LLMBatch) and features._definition.output.embeds:
        name, key = features._definition.stored_name, features.key
    else:
        raise BatchError("Distill's features must be an embedding_batch, or its name.")
    return replace(
        options, distill=replace(options.distill, features=name), deps=[*(options.deps or ()), key]
    )


def _source(source: SourceLike, options: AssetOptions) -> Source:
    match source:
        case Source():
            return source
        case str() | PathLike() | UPath() if is_path(source):
            return Source(path=resolve_path(source))
        case SqlQuery():
            return Source(query=source)
        case LLMBatch() if table := source._layout.destination_table:
            if source._options.partitions_def and options.partitions_def:
                raise BatchError(
                    f"To read one partition of {table.table}, give a SqlQuery that picks it, and the batch's "
                    "key in deps."
                )
            return Source(source.key, query=table.as_query())
        case LLMBatch():
            return Source(source.key, source._layout.destination_file)
        case dg.AssetsDefinition() if len(source.keys) > 1:
            raise BatchError("source defines several assets. Give the key of the one to read.")
        case dg.AssetsDefinition() | dg.AssetSpec() | dg.SourceAsset():
            # A job holds one partitioning, so a source with another is left to its own schedule.
            return Source(source.key, joins_schedule=source.partitions_def in (None, options.partitions_def))
        case dg.AssetKey():
            return Source(source)
        case str() if Source.looks_like_a_file(source):
            raise BatchError(f"A text source is an asset key. For a file, give source=Path({source!r}).")
        case str():
            return Source(dg.AssetKey(source.split("/")))
        case list() | tuple() if all(isinstance(part, str) for part in source):
            return Source(dg.AssetKey(source))
    raise BatchError(
        f"source must be an asset, an asset key, a Path or a SqlQuery, not {type(source).__name__}. "
        "Return a table that is in memory from an asset, or pass it to the batch's `run`."
    )
