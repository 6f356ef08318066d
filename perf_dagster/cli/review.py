"""The command that writes a sheet for a person to correct."""

import click

from perf_dagster.cli import options
from perf_dagster.cli.tables import find_and_say
from perf_dagster.cli.terminal import say
from perf_dagster.engine.admin.lookup import open_store
from perf_dagster.engine.admin.review import Review
from perf_dagster.engine.planning.input_sample import MAX_ROWS
from perf_dagster.inputs import shown_path
from perf_dagster.inputs.names import listed
from perf_dagster.results.amounts import counted


@click.command()
@click.argument("batch")
@click.argument("file")
@click.option("--rows", type=click.IntRange(1, MAX_ROWS), default=200, show_default=True, help="How many.")
@click.option("--seed", type=int, default=0, help="Another number draws another sample.")
@options.partition
@options.deployment
@options.store_url
def review(
    batch: str, file: str, rows: int, seed: int, partition: str | None, deployment: str | None, store_url: str
) -> None:
    """Write a random sample of inputs and answers to a new .xlsx or .csv FILE, to correct by hand."""
    with open_store(store_url) as store:
        sample = Review(*find_and_say(store, batch, deployment, partition), rows=rows, seed=seed)
    sample.write(file)
    say(f"Wrote {len(sample.table):,} of {counted(sample.planned_rows, 'row')} to {shown_path(file)}.")
    if sample.unanswered:
        say(f"{counted(sample.unanswered, 'row')} with no answer: fill in the blank cells.")
    if sample.skips_validators:
        say(
            "The values are the model's own: your validators were not run. If they change values, "
            "materialize the table and write a new sheet."
        )
    say(
        f"Put the wrong values of {listed(sample.fields)} right. The file then serves as `labelled` and "
        "as `corrections`."
    )
