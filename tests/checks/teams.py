"""Tickets whose right team follows from their number, and a model that knows it unless the prompt is bad."""

from typing import Literal

from pydantic import BaseModel

from perf_dagster import BatchResource, OpenAIProvider, llm_batch
from tests.support.pipeline import PRICES, number_of, tickets

TEAMS = ("billing", "tech", "sales")
GOOD, BAD = "Classify {text}", "Guess {text}"
TRUTH = {"team": "true_team"}


class Triage(BaseModel):
    team: Literal[TEAMS]
    urgent: bool


def answer(call):
    return {"team": TEAMS[0 if "Guess" in call.prompt else number_of(call) % 3], "urgent": False}


def labelled(count, start=1_000_000):
    return tickets(count, start).assign(true_team=lambda rows: [TEAMS[id % 3] for id in rows["id"]])


class Notebook:
    """Runs batches with no Dagster run."""

    def __init__(self, provider, store_url):
        provider.configure(respond=answer)
        self.llm = OpenAIProvider(base_url=provider.base_url, prices=PRICES, poll_interval_s=0.05)
        self.store = BatchResource(store_url=store_url)

    def batch(self, **options):
        return llm_batch(
            "triage", **{"key": "id", "prompt": GOOD, "model": "model", "output": Triage} | options
        )

    def run(self, source, config=None, **options):
        return self.batch(**options).run(source, llm=self.llm, store=self.store, **config or {})
