"""The commands that change a store."""

from collections.abc import Iterator
from datetime import timedelta

import click

from perf_dagster.cli import options
from perf_dagster.cli.terminal import at_least, say
from perf_dagster.engine.admin import forget as forgetting
from perf_dagster.engine.admin.lookup import find_batch, open_store, some
from perf_dagster.engine.admin.prune import Kept, survey
from perf_dagster.results.amounts import counted, plain_number
from perf_dagster.store import Store
from perf_dagster.store.copying import copy_store

_WHY_KEPT = {
    Kept.IN_USE: "used by a plan of some deployment, or by a provider batch that is out",
    Kept.PUBLISHED_LATELY: "in a published table within the last {}",
    Kept.BOUGHT_LATELY: "bought within the last {}",
}


@click.command()
@click.argument("batch")
@click.option(
    "--older-than",
    type=options.Duration(),
    default="30d",
    show_default=True,
    help="Keep what was published or bought within this time.",
)
@click.option("--yes", is_flag=True, help="Do not ask first.")
@options.store_url
def prune(batch: str, older_than: timedelta, yes: bool, store_url: str) -> None:
    """Delete the answers of BATCH that nothing has used lately."""
    days = plain_number(older_than / timedelta(days=1), 3)
    with open_store(store_url) as store, survey(find_batch(store, batch), older_than) as pruning:
        say(f"Keeping {counted(pruning.kept.total(), 'answer')} of {batch}.")
        for reason in filter(pruning.kept.get, Kept):
            say(f"  {pruning.kept[reason]:,} " + _WHY_KEPT[reason].format(f"{days} day{'s' * (days != '1')}"))
        if not pruning.unused:
            say("Nothing to prune.")
            return
        cost = at_least(pruning.cost_usd, pruning.unpriced)
        say(f"Unused: {counted(pruning.unused, 'answer')}, which cost {cost}.")
        say("If their rows or prompts come back, they will be bought again.")
        if not yes:
            click.confirm("Delete them?", abort=True)
        pruning.delete()
        say(f"Deleted {counted(pruning.unused, 'answer')}.")


@click.command()
@click.argument("batch")
@click.option(
    "--key",
    "keys",
    multiple=True,
    required=True,
    help="A row's key; a JSON list, if the key has several columns. Repeat it for more rows.",
)
@options.store_url
def forget(batch: str, keys: tuple[str, ...], store_url: str) -> None:
    """Erase rows of BATCH from the store for good."""
    with open_store(store_url) as store:
        gone = forgetting.forget(find_batch(store, batch), keys)
    if gone.keys:
        say(
            f"Erased {counted(len(gone.keys), 'row')} from {counted(gone.plans, 'plan')}, with the replies "
            f"to {counted(gone.requests, 'request')}."
        )
    if gone.unknown_keys:
        say(f"{batch} has nothing under {counted(len(gone.unknown_keys), 'key')}: {some(gone.unknown_keys)}.")
    say("This command cannot reach:")
    for place in _out_of_reach(gone, store.db.dialect.beyond_scrubbing):
        say(f"  - {place}")


def _out_of_reach(gone: forgetting.Forgotten, beyond_scrubbing: str) -> Iterator[str]:
    if names := gone.batches_with_same_key:
        yield f"Answers under the same keys in other batches: {', '.join(names)}. Forget them there too."
    if names := gone.batches_with_same_request:
        yield f"Answers to the very same requests under other keys or batches, in: {', '.join(names)}."
    if gone.has_made_keys:
        yield (
            "Earlier versions of the rows: without `key`, a row's key changes with its text. "
            "`prune --older-than 0` deletes their answers."
        )
    for out in gone.provider_batches:
        yield f"Provider batch {out.provider_id or out.token}. Its replies to the rows are dropped."
    yield "The source. Delete the rows there, or the next plan buys them again."
    if gone.is_upserted:
        yield (
            "The warehouse's tables, which keep the rows after an upsert. Delete them there, or run the "
            "whole source with full_refresh: true."
        )
    else:
        yield "The published tables, until the next publish."
    yield "Files that you exported."
    yield "Dagster's event log, which has previews of rows unless the batch has previews=False."
    yield "Whatever the provider keeps."
    yield beyond_scrubbing


@click.command()
@click.argument("from_url")
@click.argument("to_url")
def copy(from_url: str, to_url: str) -> None:
    """Copy the whole store at FROM_URL to an empty one at TO_URL.

    It is safe to repeat. Give a PostgreSQL password in PGPASSWORD, to keep it off the command line.
    """
    with Store.existing(from_url) as source, Store(to_url) as target:
        if not copy_store(source.db, target.db):
            say(f"Nothing to copy: {target.db.name} already has all that {source.db.name} has.")
            return
        answers = sum(target.batch(name).answers.count() for name in target.batch_names())
    say(f"Copied {counted(answers, 'answer')}, with every plan, to {target.db.name}.")
    say("Point store_url at it. The next run buys nothing again.")
