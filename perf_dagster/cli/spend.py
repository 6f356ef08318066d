"""The `spend` command."""

from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import click
from msgspec.structs import asdict

from perf_dagster.cli import options
from perf_dagster.cli.terminal import at_least, say, say_json, say_table
from perf_dagster.engine.admin.lookup import find_batch, open_store
from perf_dagster.results.amounts import rounded
from perf_dagster.store.bills import GROUPS, Bill, bills


def _day(context: click.Context, option: click.Parameter, text: str | None) -> date | None:
    if text is None:
        return None
    with suppress(ValueError):
        if "-" in text:
            return date.fromisoformat(text)
    with suppress(click.BadParameter):
        return (datetime.now(UTC) - options.Duration().convert(text, option, context)).date()
    raise click.BadParameter(f"{text!r} is neither a day such as 2027-01-31 nor a duration such as 7d.")


def _groups(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    names = list(dict.fromkeys(name.strip() for text in given for name in text.split(",")))
    if unknown := [name for name in names if name not in GROUPS]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(GROUPS)}.")
    return names or list(GROUPS)


@click.command()
@click.argument("batch", required=False)
@click.option("--since", callback=_day, help="The first day, in UTC: 2027-01-31, or 7d for a week ago.")
@click.option("--by", multiple=True, callback=_groups, help="Any of day, batch and model.  [default: all]")
@options.as_json
@options.store_url
def spend(batch: str | None, since: date | None, by: list[str], as_json: bool, store_url: str) -> None:
    """Show the dollars and tokens billed for every batch, or only BATCH."""
    with open_store(store_url) as store:
        only = None if batch is None else find_batch(store, batch).id
        lines = bills(store.db, by, since=since, batch=only)
        [total] = bills(store.db, since=since, batch=only)
    if as_json:
        say_json([_record(bill) for bill in lines])
        return
    say_table(
        [*by, "rows billed", "input tokens", "output tokens", "cost"],
        [
            *([*bill.group.values(), *_amounts(bill)] for bill in lines),
            ["Total", *[""] * (len(by) - 1), *_amounts(total)],
        ],
        text_columns=len(by),
    )
    if total.unknown_cost:
        say(f"The cost leaves out {total.unknown_cost:,} rows with no known price, usage or reply.")
    if total.unknown_tokens:
        say(f"The tokens leave out {total.unknown_tokens:,} rows that release 0.1 bought.")


def _record(bill: Bill) -> dict[str, Any]:
    amounts = asdict(bill) | {"cost_usd": rounded(bill.cost_usd)}
    del amounts["group"]
    return bill.group | amounts


def _amounts(bill: Bill) -> list[str]:
    counts = (bill.billed, bill.input_tokens, bill.output_tokens)
    return [*(f"{count:,}" for count in counts), at_least(bill.cost_usd, bill.unknown_cost)]
