"""`python -m benchmarks.accuracy`: `Accuracy` and `compare` at full size, on the simulated provider."""

import tempfile
from pathlib import Path
from typing import Any, Literal

import click
import dagster as dg
import pandas as pd
from pydantic import create_model
from scipy.stats import binomtest

from perf_dagster import Accuracy, BatchResource, CommitPolicy, OpenAIProvider, llm_batch
from perf_dagster.testing import SimulatedProvider

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@click.group()
def main() -> None:
    """Measure Accuracy and compare."""


@main.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option("--truth", default="category", help="The column of right labels.")
@click.option("--models", nargs=2, default=("teacher", "gpt35_rep"), help="Two columns of recorded answers.")
@click.option("--at-least", default=0.79)
def replay(file: Path, truth: str, models: tuple[str, str], at_least: float) -> None:
    """Replay recorded answers. FILE is a CSV with a `text` column."""
    table = pd.read_csv(file, keep_default_na=False).reset_index(names="id")
    options = {
        "key": "id",
        "prompt": "{id} {text}",
        "output": _output(sorted(set(table[truth]))),
        "commit": CommitPolicy(max_failure_rate=0.05),
    }

    def recorded(call: Any) -> dict[str, str]:
        return {"label": table[call.model][int(call.prompt.split()[0])]}

    with SimulatedProvider(respond=recorded) as provider, tempfile.TemporaryDirectory() as folder:
        resources = _resources(provider, folder)
        for call in ("First", "Second"):
            before = provider.stats.billed
            report = llm_batch("compared", model=models[0], **options).compare(
                table,
                {models[1]: {"model": models[1]}},
                truth={"label": truth},
                llm=resources["llm"],
                store=resources["batch"],
            )
            click.echo(f"{call} call billed {provider.stats.billed - before:,}.")
        click.echo(repr(report))
        first, second = (table[model] == table[truth] for model in models)
        p_value = binomtest(int((first > second).sum()), int((first != second).sum())).pvalue
        intervals = [
            tuple(binomtest(int(right.sum()), len(table)).proportion_ci()) for right in (first, second)
        ]
        click.echo(f"SciPy, straight from the file: {intervals}, p = {p_value:.6e}")

        check = Accuracy(table, {"label": truth}, at_least=at_least)
        for model in models:
            _run(model, provider, resources, table, model=model, checks=[check], on_change="rebuy", **options)


@main.command()
@click.option("--rows", default=100_000)
@click.option("--labelled", default=200)
def bad_prompt(rows: int, labelled: int) -> None:
    """What a prompt that gives every row one label is billed."""
    table = pd.DataFrame({"id": range(rows)}).assign(
        right=lambda table: table["id"].mod(2).map(["even", "odd"].__getitem__)
    )
    options = {
        "key": "id",
        "prompt": "Even or odd? {id}",
        "model": "model",
        "output": _output(["even", "odd"]),
        "checks": [Accuracy(table[:labelled], {"label": "right"}, at_least=0.9)],
    }
    ways = {"one worker": {}, "four workers": {"workers": 4}, "Batch API": {"delivery": "batch_api"}}
    for name, way in ways.items():
        with (
            SimulatedProvider(respond=lambda _: {"label": "odd"}) as provider,
            tempfile.TemporaryDirectory() as folder,
        ):
            _run(name, provider, _resources(provider, folder), table, **options, **way)


def _output(labels: list[str]) -> Any:
    return create_model("Answer", label=(Literal[tuple(labels)], ...))


def _resources(provider: SimulatedProvider, folder: str) -> dict[str, Any]:
    return {
        "llm": OpenAIProvider(base_url=provider.base_url, poll_interval_s=0.1),
        "batch": BatchResource(store_url=f"sqlite:///{folder}/store.db"),
    }


def _run(name: str, provider: SimulatedProvider, resources: Any, table: pd.DataFrame, **options: Any) -> None:
    source = dg.asset(name="rows")(lambda: table)
    before = provider.stats.billed
    result = dg.materialize_to_memory(
        [source, *llm_batch("answers", source=source, **options).assets],
        resources=resources,
        run_config=QUIET,
        raise_on_error=False,
    )
    [commit] = (each for each in result.get_asset_check_evaluations() if each.check_name == "commit")
    billed, mode = provider.stats.billed - before, commit.metadata["mode"].value
    click.echo(f"{name}: billed {billed:,}; {mode}. {commit.description}")


if __name__ == "__main__":
    main()
