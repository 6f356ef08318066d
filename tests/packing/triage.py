"""A batch whose right answer differs from row to row, so that an answer on the wrong row shows."""

from typing import Literal

from pydantic import BaseModel

from tests.support.pipeline import number_of

TEAMS = tuple(f"team_{number}" for number in range(77))
INSTRUCTIONS = f"Pick the ticket's team from {', '.join(TEAMS)}."


class Triage(BaseModel):
    team: Literal[TEAMS]
    number: int


OPTIONS = {
    "key": "id",
    "prompt": INSTRUCTIONS + "\nTicket: {text}",
    "model": "model",
    "output": Triage,
    "pack": 20,
}


def label(call):
    return {"team": TEAMS[number_of(call) % len(TEAMS)], "number": number_of(call)}


def assert_right(table, rows=200):
    assert list(table["id"]) == list(table["number"]) == list(range(rows))


def alone(provider):
    """The tickets that were asked by themselves."""
    return [number_of(call) for call in provider.calls if call.pack_size == 1]
