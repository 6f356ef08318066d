"""What a release stored opens in every later one. The dumps in `formats` are never edited.

For a new format, run `BATCHES` on an empty store, and add the output of `sqlite3 store.db .dump`.
"""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from perf_dagster import CommitPolicy, Image
from perf_dagster.store import Store, migrations
from tests.support.pipeline import tickets

FORMATS = Path(__file__).parent / "formats"


class Triage(BaseModel):
    team: Literal["billing", "bug"]
    stars: int = Field(ge=1, le=5, description="From 1 to 5")


def with_image(row):
    return [row["text"], Image(b"\x89PNG\r\n\x1a\n")]


BATCHES = {
    "text": ({}, {"keep": True}),
    "structured": ({}, {"output": Triage, "system": "Sé breve.", "params": {"temperature": 0.0}}),
    "responses": ({"api": "responses"}, {"key": None}),
    "messages": ({}, {"prompt": with_image, "max_output_tokens": 50}),
    "embeddings": ({}, {"text": "{text}"}),
}


def run(pipeline, name, steps=None):
    llm, options = BATCHES[name]
    pipeline.source, pipeline.anthropic = tickets(3), name == "messages"
    pipeline.llm |= {"endpoint_id": "somewhere", **llm}
    return pipeline.run(steps, batch_id=name, commit=CommitPolicy(), **options)


@pytest.fixture(params=range(1, len(migrations.STEPS) + 1))
def released(request, pipeline, tmp_path):
    with closing(sqlite3.connect(tmp_path / "released.db")) as connection:
        connection.executescript((FORMATS / f"{request.param}.sql").read_text())
    pipeline.store_url = f"sqlite:///{tmp_path}/released.db"
    return pipeline


@pytest.mark.parametrize("name", BATCHES)
def test_a_store_of_every_format_opens_and_buys_nothing(released, name):
    again = run(released, name)
    assert (again.sent, again.plan["reused"], again.check["ok"]) == (0, 3, 3)


def test_a_stored_plan_is_published_as_it_is(released):
    assert run(released, "text", "gate").check["mode"] == "all"
    assert released.table[["id", "text"]].astype(object).equals(tickets(3).astype(object))


def test_a_users_own_results_are_kept(released):
    with Store(released.store_url) as store:
        assert store.idempotency_store("emails").peek("a@example.com").result == "sent"


def test_an_answers_id_is_what_the_manual_says(pipeline):
    run(pipeline, "text")
    request = (
        b'[{"endpoint":"somewhere","model":"model","params":{},"schema":null},'
        b'{"role":"user","content":"Classify ticket 1"}]'
    )
    shard = (0x811C9DC5 ^ ord("1")) * 0x01000193 % 256
    id = bytes([shard]) + hashlib.sha256(b"1").digest()[:15] + hashlib.sha256(request).digest()[:16]
    with Store(pipeline.store_url) as store:
        assert store.batch("text").answers.existing([id]) == {id}
