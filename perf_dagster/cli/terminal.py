"""Prints rows' text and models' replies so that they cannot command the terminal."""

import click


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(line: str = "") -> None:
    click.echo(printable(line))


def dollars(amount: float | None) -> str:
    return "an unknown amount" if amount is None else f"${amount:,.4f}"
