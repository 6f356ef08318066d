"""Tickets whose team can be told from their words, and a model that tells it."""

import random
from typing import Literal

import pandas as pd
from pydantic import BaseModel

WORDS = {
    "billing": ["invoice", "refund", "charged", "receipt"],
    "bugs": ["crash", "freezes", "error", "broken"],
    "other": ["hello", "office", "careers", "thanks"],
}
FILLER = ["my", "the", "please", "today", "again", "app", "team", "why", "help", "now"]
TEAM_OF = {word: team for team, words in WORDS.items() for word in words}


class Triage(BaseModel):
    team: Literal["billing", "bugs", "other"]


def tickets(count, start=0):
    def text(id):
        chance = random.Random(id)
        return " ".join([*chance.sample(FILLER, 3), chance.choice(list(TEAM_OF)), str(id)])

    ids = range(start, start + count)
    return pd.DataFrame({"id": ids, "text": list(map(text, ids))})


def team_of(text):
    return TEAM_OF[text.split()[-2]]


def id_of(call):
    return int(call.prompt.split()[-1])


def triage(call):
    return {"team": team_of(call.prompt)}
