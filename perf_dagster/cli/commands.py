"""The group of commands."""

from typing import Any

import click

from perf_dagster.cli.maintenance import copy, forget, prune
from perf_dagster.cli.review import review
from perf_dagster.cli.spend import spend
from perf_dagster.cli.status import status
from perf_dagster.cli.tables import export, failures
from perf_dagster.cli.terminal import printable
from perf_dagster.records import BatchError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BatchError as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=_Commands, commands=[copy, export, failures, forget, prune, review, spend, status])
@click.version_option(package_name="perf-dagster")
def main() -> None:
    """Look into, export, tidy and move the store of your LLM batches.

    BATCH is a batch's asset key, or its batch_id if it has one.
    """


@main.command()
def demo() -> None:
    """Run the example twice. It needs no key."""
    from perf_dagster.cli.demo import run_demo  # only this command loads Dagster

    run_demo()
