"""The commands, their options, and what they print."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from perf_dagster.cli.terminal import dollars, printable, say
from perf_dagster.engine.admin.export import Export
from perf_dagster.engine.admin.failures import LastFailures
from perf_dagster.engine.admin.files import write_table
from perf_dagster.engine.admin.lookup import find_batch, find_period, open_store
from perf_dagster.engine.admin.prune import survey
from perf_dagster.engine.admin.status import PeriodStatus, period_statuses
from perf_dagster.records import DEFAULT_STORE_URL, BatchError
from perf_dagster.store import StoredBatch
from perf_dagster.store.plans import PastVerdict

_store_url = click.option(
    "--store-url",
    envvar="PERF_DAGSTER_STORE_URL",
    default=DEFAULT_STORE_URL,
    show_default=True,
    show_envvar=True,
    help="As given to BatchResource.",
)
_partition = click.option("--partition", help="The time partition, for a batch that has them.")
_FILE = click.Path(dir_okay=False, path_type=Path)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BatchError as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=_Commands)
@click.version_option(package_name="perf-dagster")
def main() -> None:
    """Look into, export and tidy the store of your LLM batches.

    BATCH is a batch's asset key, or its batch_id if it has one.
    """


@main.command()
def demo() -> None:
    """Run the example twice. It needs no key."""
    from perf_dagster.cli.demo import run_demo

    run_demo()


@main.command()
@click.argument("batch", required=False)
@_store_url
def status(batch: str | None, store_url: str) -> None:
    """Show where each batch stands, or only BATCH."""
    with open_store(store_url) as store:
        names = store.batch_names() if batch is None else [batch]
        if not names:
            say("The store has no batches.")
        for name in names:
            _show_batch(find_batch(store, name))


def _show_batch(batch: StoredBatch) -> None:
    say(f"{batch.name}: {batch.answers.count():,} stored answers; {dollars(batch.spent_usd())} spent in all")
    for period in period_statuses(batch):
        label = f"Partition {period.period}" if period.period else "Newest plan"
        say(f"  {label}: {period.rows:,} rows, {period.answered:,} answered; {_publication(period)}")
        say(f"    {_verdict(period.verdict)}")
    for out in batch.submissions.open():
        say(f"  Provider batch {out.provider_id or '(no id yet)'}: {out.row_count:,} rows, {out.stage}")


def _publication(period: PeriodStatus) -> str:
    if period.is_published:
        return "published"
    return "not published, but an earlier plan is" if period.an_earlier_plan_is_published else "not published"


def _verdict(verdict: PastVerdict | None) -> str:
    if verdict is None:
        return "No verdict yet."
    at = datetime.fromtimestamp(verdict.at, UTC)
    return f"Last verdict ({at:%Y-%m-%d %H:%M} UTC): {verdict.verdict.mode}: {verdict.verdict.reason}"


@main.command()
@click.argument("batch")
@click.option("--output", "-o", type=_FILE, help="Write every failed row to a .csv, .jsonl or .parquet file.")
@_partition
@_store_url
def failures(batch: str, output: Path | None, partition: str | None, store_url: str) -> None:
    """Show why rows failed at the last verdict, and what to do."""
    with open_store(store_url) as store:
        stored = find_batch(store, batch)
        last = LastFailures(stored, find_period(stored, partition))
        if output is not None:
            say(f"Wrote {write_table(last.chunks(), output):,} rows to {output}.")
            return
        say(_verdict(last.verdict))
        for group in last.by_cause():
            say()
            say(f"{group.rows:,} {group.outcome}: {group.cause}")
            for key, message in group.examples:
                say(f"  {key}: {message}")
            say(f"  What to do: {group.remedy}")


@main.command()
@click.argument("batch")
@click.argument("file", type=_FILE)
@click.option("--latest", is_flag=True, help="The newest plan's good rows, even if it is held or unfinished.")
@click.option("--raw", is_flag=True, help="Each reply's text in one column, in place of the output's fields.")
@_partition
@_store_url
def export(batch: str, file: Path, latest: bool, raw: bool, partition: str | None, store_url: str) -> None:
    """Write the published rows to a .csv, .jsonl or .parquet FILE.

    Stored replies are read by the output's schema. Your validators are not run.
    """
    with open_store(store_url) as store:
        stored = find_batch(store, batch)
        rows = Export(stored, find_period(stored, partition), latest=latest, raw=raw)
        written = write_table(rows.chunks(), file)
    plan = "newest" if latest else "published"
    say(f"Wrote {written:,} of the {plan} plan's {rows.planned_rows:,} rows to {file}.")


@main.command()
@click.argument("batch")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@_store_url
def prune(batch: str, yes: bool, store_url: str) -> None:
    """Delete the answers that none of BATCH's plans uses."""
    with open_store(store_url) as store, survey(find_batch(store, batch)) as pruning:
        if not pruning.unused:
            say(f"Nothing to prune: all {pruning.kept:,} answers are in use.")
            return
        unpriced = f", not counting {pruning.unpriced:,} of unknown cost" if pruning.unpriced else ""
        say(f"{pruning.unused:,} answers of {batch} are unused, and {pruning.kept:,} are in use.")
        say(f"The unused ones cost {dollars(pruning.cost_usd)}{unpriced}.")
        say("If their rows or prompts come back, they will be bought again.")
        if not yes:
            click.confirm("Delete them?", abort=True)
        pruning.delete()
        say(f"Deleted {pruning.unused:,} answers.")
