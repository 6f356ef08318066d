"""`python -m benchmarks.distillation SCENARIO`."""

import hashlib
import json
import subprocess
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from benchmarks.distillation.end_to_end import measure, write_source
from benchmarks.distillation.procedure import KINDS, distil, made_up
from benchmarks.environments import python_of
from perf_dagster import Distill
from perf_dagster.engine.distilling.features import text_features, vector_features

HERE = Path(__file__).parent
DATA = HERE.parent / ".data"
labelled_files = click.argument("files", nargs=-1, required=True, type=click.Path(exists=True))
label_column = click.option("--label", default="category", help="The column that plays the model's answer.")


@click.group()
def main() -> None:
    """Measure Distill. FILES are CSV files with a `text` column and a column of labels."""


@main.command()
@labelled_files
@label_column
@click.option("--seeds", default=10)
@click.option("--train", multiple=True, default=[200, 500, 1000, 2000], help="The peer's training sizes.")
def peer(files: tuple[str, ...], label: str, seeds: int, train: tuple[int, ...]) -> None:
    """The share of rows bought for 95% agreement, beside DocETL's recipe."""
    table = read(files)
    texts, labels = table["text"].to_numpy(object), table[label].to_numpy(str)
    cache = DATA / f"minilm-{hashlib.sha256(''.join(texts).encode()).hexdigest()[:12]}.npy"
    DATA.mkdir(exist_ok=True)
    task = {"texts": list(texts), "labels": list(labels), "embeddings": str(cache)}
    output = subprocess.check_output(
        [python_of("bargain"), HERE / "docetl_recipe.py"],
        input=json.dumps({**task, "training_rows": train, "seeds": seeds}),
        text=True,
    )
    click.echo(
        f"{len(table):,} rows, means of {seeds} seeds\n\n| Method | Bought | Agreement |\n|---|---:|---:|"
    )
    for size, bought, agreement in map(json.loads, output.splitlines()):
        click.echo(f"| DocETL's recipe, trained on {size:,} | {bought:.1%} | {agreement:.1%} |")
    for name, features in {
        "the text": text_features(len(table), texts.__getitem__),
        "the same embeddings": vector_features(len(table), np.load(cache).__getitem__),
    }.items():
        trials = [distil(features, labels, seed) for seed in range(seeds)]
        bought, agreement = np.mean([(trial.bought, trial.agreement) for trial in trials], axis=0)
        click.echo(f"| Distill, on {name} | {bought:.1%} | {agreement:.1%} |")


@main.command()
@click.option("--runs", default=500)
@click.option("--rows", default=1000)
def promise(runs: int, rows: int) -> None:
    """How often a table falls short of 95% agreement, or of what was certified. 5% is allowed."""
    click.echo("| Labels | Bought | Short of 95% | Short of the certified figure |\n|---|---:|---:|---:|")
    for kind in KINDS:
        trials = [distil(*made_up(kind, rows, seed), seed) for seed in range(runs)]
        figures = [(t.bought, t.agreement < 0.95, t.agreement < t.certified) for t in trials]
        click.echo(f"| {kind} | {' | '.join(f'{mean:.1%}' for mean in np.mean(figures, axis=0))} |")


@main.command()
@labelled_files
@label_column
@click.option("--per-minute", default=1200.0, help="The provider's limit on requests.")
def bill(files: tuple[str, ...], label: str, per_minute: float) -> None:
    """Dollars and time with pack and Distill together, beside each alone and the plain batch."""
    ways = {"pack=20 and Distill": {"pack": 20, "distill": Distill()}, "pack=20": {"pack": 20}}
    compare(read(files), label, None, {**ways, "Distill": {"distill": Distill()}, "plain": {}}, per_minute)


@main.command()
@labelled_files
@label_column
@click.option("--rows", default=1_000_000)
def million(files: tuple[str, ...], label: str, rows: int) -> None:
    """Time and memory on a large table made of the files' rows, beside the plain batch."""
    compare(read(files), label, rows, {"Distill": {"distill": Distill()}, "plain": {}}, None)


def compare(
    table: pd.DataFrame,
    label: str,
    rows: int | None,
    ways: dict[str, dict[str, Any]],
    per_minute: float | None,
) -> None:
    rows = rows or len(table)
    DATA.mkdir(exist_ok=True)
    write_source(list(table["text"]), rows, source := DATA / f"distillation-{rows}.parquet")
    click.echo(
        "| Batch | Bought | Agreement | Requests | Dollars | With caching | Wall s | CPU s | Peak MB |"
    )
    click.echo("|---" + "|---:" * 8 + "|")
    for name, options in ways.items():
        f = measure(source, list(table[label]), options, per_minute)
        click.echo(
            f"| {name} | {f.bought / rows:.1%} | {f.agreement:.1%} | {f.requests:,} | "
            f"{f.uncached_usd:,.2f} | {f.cached_usd:,.2f} | {f.wall_s:.0f} | "
            f"{f.cpu_s:.0f} | {f.peak_mb:,.0f} |"
        )


def read(files: tuple[str, ...]) -> pd.DataFrame:
    return pd.concat([pd.read_csv(file, keep_default_na=False) for file in files], ignore_index=True)


if __name__ == "__main__":
    main()
