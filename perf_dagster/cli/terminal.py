"""Prints rows' text and models' replies so that they cannot command the terminal."""

import json
from collections.abc import Sequence

import click

from perf_dagster.results.amounts import dollars


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(line: str = "") -> None:
    click.echo(printable(line))


def say_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))  # it escapes all but printable ASCII


def say_table(header: Sequence[str], rows: Sequence[Sequence[str]], *, text_columns: int) -> None:
    """The first `text_columns` are aligned left, and the others, which are numbers, right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = enumerate(zip(row, widths, strict=True))
        say("  ".join(cell.ljust(n) if index < text_columns else cell.rjust(n) for index, (cell, n) in cells))


def at_least(usd: float, unknown: int) -> str:
    """A sum that leaves out so many unknown costs."""
    if not unknown:
        return dollars(usd)
    return f"at least {dollars(usd)}" if usd else dollars(None)
