"""The options that several commands share."""

import re
from datetime import timedelta
from typing import Any

import click

from perf_dagster.records import DEFAULT_STORE_URL

store_url = click.option(
    "--store-url",
    envvar="PERF_DAGSTER_STORE_URL",
    default=DEFAULT_STORE_URL,
    show_default=True,
    show_envvar=True,
    help="As given to BatchResource.",
)
partition = click.option("--partition", help="The partition, for a batch that has them.")
deployment = click.option("--deployment", help="The deployment, if several have planned the batch.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for a program to read.")


class Duration(click.ParamType[timedelta]):
    name = "duration"

    _UNITS = ("days", "weeks", "hours", "minutes", "seconds")

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> timedelta:
        found = re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([a-z]*)", str(value).strip().lower())
        # A bare number is days. A bare "m" could be minutes or months.
        if found and found[2] != "m":
            for unit in self._UNITS:
                if unit.startswith(found[2]):
                    return timedelta(**{unit: float(found[1])})
        raise click.BadParameter(f"{value!r} is not a duration such as 30d, 12h or 0.", ctx, param)
