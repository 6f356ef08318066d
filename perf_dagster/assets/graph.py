"""The definitions of a batch's four assets. What they do when they run is in `steps`."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import fields
from typing import Any

import dagster as dg

from perf_dagster.assets.layout import CHECK, Layout
from perf_dagster.assets.run_config import steps
from perf_dagster.assets.side_tables import side_assets
from perf_dagster.engine.options import PlanOptions

type _Decorator = Callable[[Callable[..., Any]], dg.AssetsDefinition]


def build_assets(layout: Layout) -> list[dg.AssetsDefinition]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.BetaWarning)  # backfill_policy, which users cannot act on
        buckets = _buckets(layout) if layout.definition.workers == 1 else _buckets_on_workers(layout)
        return [_plan(layout), buckets, _gate(layout)]


def _whole_table_policy(layout: Layout) -> dg.BackfillPolicy:
    # Dagster launches a range of buckets only if every asset beside them is single-run too.
    return dg.BackfillPolicy.single_run() if layout.partitions_def is None else dg.BackfillPolicy.multi_run(1)


def _plan(layout: Layout) -> dg.AssetsDefinition:
    source = layout.source
    loads = source.path is None and source.query is None
    inputs = {key: f"table_{number}" for number, key in enumerate(side_assets(layout.definition), 1)}
    if loads and source.key:
        inputs[source.key] = "source"
    config = {
        option.name: dg.Field(
            dg.Array(dg.Any) if option.default == () else option.type,
            default_value=[] if option.default == () else option.default,
            description=option.metadata["description"],
        )
        for option in fields(PlanOptions)
    }

    define: _Decorator = dg.asset(
        key=layout.plan_key,
        ins={name: dg.AssetIn(key) for key, name in inputs.items()},
        deps=[*([source.key] if source.key and not loads else []), *(layout.deps or [])],
        description=(
            "Reads and checks the source, and works out which requests are still to be sent. It sends "
            "nothing, so materializing it alone is a dry run.\n\nIts run config repairs a batch. For "
            "example, to buy the rows with the keys 17 and 42 again:\n\n"
            + steps(layout, "", "redo: [17, 42]")
        ),
        kinds={"plan"},
        config_schema=config,
        required_resource_keys={*layout.resource_keys, layout.io_manager},
        partitions_def=layout.partitions_def,
        backfill_policy=_whole_table_policy(layout),
        **layout.shared_options,
    )

    def plan(context: dg.AssetExecutionContext, **loaded: Any) -> dg.MaterializeResult[Any]:
        from perf_dagster.assets.steps.plan import run_plan

        return run_plan(context, layout, {key: loaded[name] for key, name in inputs.items()})

    return define(plan)


def _bucket_options(layout: Layout) -> dict[str, Any]:
    return {
        "key": layout.buckets_key,
        "description": (
            "Sends the plan's requests and stores the replies. Each partition is a random sample of the "
            "rows: run a few to try a prompt, and all of them to publish."
        ),
        "kinds": {"llm"},
        "partitions_def": layout.bucket_partitions,
        "backfill_policy": dg.BackfillPolicy.single_run(),
        **layout.shared_options,
        "tags": layout.bucket_tags,
    }


def _buckets(layout: Layout) -> dg.AssetsDefinition:
    define: _Decorator = dg.asset(
        deps=[layout.plan_key],
        required_resource_keys=layout.resource_keys,
        pool=layout.pool,
        **_bucket_options(layout),
    )

    def buckets(context: dg.AssetExecutionContext) -> dg.MaterializeResult[Any]:
        from perf_dagster.assets.steps.buckets import record_buckets, run_buckets

        run_buckets(context, layout, worker=0)
        record_buckets(context, layout)
        return dg.MaterializeResult()

    return define(buckets)


def _buckets_on_workers(layout: Layout) -> dg.AssetsDefinition:
    """The edges carry nothing, so the steps need no shared disk and no IO manager."""
    options: dict[str, Any] = {
        "ins": {"after": dg.In(dg.Nothing)},
        "out": dg.Out(dg.Nothing),
        "required_resource_keys": layout.resource_keys,
    }

    def worker_op(worker: int) -> dg.OpDefinition:
        @dg.op(name=f"{layout.identifier}_worker_{worker}", pool=layout.pool, **options)
        def send() -> None:
            from perf_dagster.assets.steps.buckets import run_buckets

            run_buckets(dg.AssetExecutionContext.get(), layout, worker)

        return send

    @dg.op(name=f"{layout.identifier}_record", code_version=layout.definition.code_version, **options)
    def record() -> None:
        from perf_dagster.assets.steps.buckets import record_buckets

        record_buckets(dg.AssetExecutionContext.get(), layout)

    @dg.graph_asset(
        ins={"plan": dg.AssetIn(layout.plan_key, dagster_type=dg.Nothing)}, **_bucket_options(layout)
    )
    def buckets(plan: None) -> Any:
        return record([worker_op(worker)(plan) for worker in range(layout.definition.workers)])

    return buckets


def _gate(layout: Layout) -> dg.AssetsDefinition:
    """Dagster follows materializations, not checks, so a hold must produce no output at all."""
    definition = layout.definition
    model = f"`{definition.model}`" if definition.model else "the model"
    options: dict[str, Any] = {
        "is_required": False,
        "metadata": {"partition_expr": definition.partition_column} if definition.partition_column else None,
        **layout.shared_options,
    }
    table = dg.AssetOut(
        key=layout.key,
        description=layout.description or f"The answers of {model}, published only if `{CHECK}` allows it.",
        kinds={"llm", "sql" if layout.destination_table else "parquet" if layout.destination else "pandas"},
        **({"dagster_type": dg.Nothing} if layout.destination else {"io_manager_key": layout.io_manager}),
        **options,
    )
    failures = dg.AssetOut(
        key=layout.failures_key,
        description="The rows that have no usable answer, and why. Written when the table is held, too.",
        kinds={"sql" if layout.destination_table else "pandas"},
        **(
            {"dagster_type": dg.Nothing}
            if layout.destination_table
            else {"io_manager_key": layout.io_manager}
        ),
        **options,
    )
    check = dg.AssetCheckSpec(
        CHECK,
        asset=layout.key,
        blocking=True,
        description="Publishes all rows, publishes the good ones with a warning, or holds the table.",
    )
    answer_checks = [
        dg.AssetCheckSpec(
            each.name, asset=layout.key, blocking=not each.warn_only, description=each.description
        )
        for each in definition.all_checks
    ]

    @dg.multi_asset(
        name=layout.identifier,
        outs={"result": table, "failures": failures},
        **_gate_deps(layout),
        check_specs=[check, *answer_checks],
        required_resource_keys={*layout.resource_keys, layout.io_manager},
        partitions_def=layout.partitions_def,
        backfill_policy=_whole_table_policy(layout),
        pool=layout.pool if layout.partitions_def else None,
    )
    def gate(context: dg.AssetExecutionContext) -> Iterator[Any]:
        from perf_dagster.assets.steps.gate import run_gate

        yield from run_gate(context, layout)

    return gate


def _gate_deps(layout: Layout) -> dict[str, Any]:
    if layout.partitions_def is None:
        return {"deps": [layout.buckets_key]}
    # A job of partitions cannot hold the buckets, so the gate must follow the plan too. If both tables
    # had two parents, Dagster 1.13 would refuse one backfill in three, taking equal sets of days for unequal.
    parents = {layout.plan_key, layout.buckets_key}
    return {"deps": parents, "internal_asset_deps": {"failures": parents, "result": {layout.failures_key}}}
