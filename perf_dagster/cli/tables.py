"""The commands that read a batch's two tables."""

import click

from perf_dagster.cli import options
from perf_dagster.cli.status import say_verdict
from perf_dagster.cli.terminal import say
from perf_dagster.engine.admin.export import Export
from perf_dagster.engine.admin.failures import LastFailures
from perf_dagster.engine.admin.files import write_table
from perf_dagster.engine.admin.lookup import find_batch, find_plans, open_store
from perf_dagster.inputs import shown_path
from perf_dagster.store import Store, StoredBatch
from perf_dagster.store.plans import TEMPORARY, Plans


@click.command()
@click.argument("batch")
@click.option("--output", "-o", metavar="FILE", help="Write every failed row to a .csv, .jsonl or .parquet.")
@options.partition
@options.deployment
@options.store_url
def failures(
    batch: str, output: str | None, partition: str | None, deployment: str | None, store_url: str
) -> None:
    """Show why rows failed at the last verdict, and what to do."""
    with open_store(store_url) as store:
        last = LastFailures(*find_and_say(store, batch, deployment, partition))
        if output is not None:
            say(f"Wrote {write_table(last.chunks(), output):,} rows to {shown_path(output)}.")
            return
        say_verdict(last.at, last.verdict.mode, last.verdict.reason)
        for group in last.by_cause():
            say()
            say(f"{group.rows:,} {group.outcome}: {group.cause}")
            for key, message in group.examples:
                say(f"  {key}: {message}")
            say(f"  What to do: {group.remedy}")


@click.command()
@click.argument("batch")
@click.argument("file")
@click.option("--latest", is_flag=True, help="The newest plan's good rows, even if it is held or unfinished.")
@click.option("--raw", is_flag=True, help="Each reply's text in one column, in place of the output's fields.")
@options.partition
@options.deployment
@options.store_url
def export(
    batch: str,
    file: str,
    latest: bool,
    raw: bool,
    partition: str | None,
    deployment: str | None,
    store_url: str,
) -> None:
    """Write the published rows to a .csv, .jsonl or .parquet FILE."""
    with open_store(store_url) as store:
        rows = Export(*find_and_say(store, batch, deployment, partition), latest=latest, raw=raw)
        written = write_table(rows.chunks(), file)
    plan = "newest" if latest else "published"
    say(f"Wrote {written:,} of the {plan} plan's {rows.plan.rows:,} rows to {shown_path(file)}.")
    if rows.skips_validators:
        say(
            "The values are the model's own: your validators and computed fields were not run. To have "
            "them, materialize the table, which buys nothing, and export again."
        )


def find_and_say(
    store: Store, name: str, deployment: str | None, partition: str | None
) -> tuple[StoredBatch, Plans]:
    batch = find_batch(store, name)
    chosen, plans = find_plans(batch, deployment, partition)
    if plans.deployment != TEMPORARY:
        say(f"Deployment: {chosen}")
    return batch, plans
