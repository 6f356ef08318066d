"""Writes the stores that later releases must open. Run it once for each format, and never edit what it wrote.

cd CHECKOUT_OF_THE_RELEASE && PYTHONPATH=. python path/to/this/write.py path/to/formats/NUMBER
"""

import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Literal

import dagster as dg
import httpx
from pydantic import BaseModel, Field

from perf_dagster import CommitPolicy, Image
from perf_dagster.store import Store
from perf_dagster.testing import Error, SimulatedProvider
from tests.support.pipeline import Pipeline, number_of, tickets
from tests.support.postgres import Postgres


class Triage(BaseModel):
    team: Literal["billing", "bug"]
    stars: int = Field(ge=1, le=5, description="From 1 to 5")


def with_image(row):
    return [row["text"], Image(b"\x89PNG\r\n\x1a\n")]


ROWS = 3
# By name: the provider's options and the batch's.
PUBLISHED = {
    "text": ({}, {"keep": True}),
    "structured": ({}, {"output": Triage, "system": "Sé breve.", "params": {"temperature": 0.0}}),
    "keyless": ({"api": "responses"}, {"key": None}),
    "messages": ({}, {"prompt": with_image, "max_output_tokens": 50}),
    "embeddings": ({}, {"text": "{text}"}),
    "duplicates": ({}, {"prompt": lambda row: f"Is {row['id'] > 0} true?", "dedupe": True}),
}
UNFINISHED = {
    "held": ({}, {"prompt": "Hold {text}"}),  # row 1 was rejected
    "out": (
        {},
        {"prompt": "Submit {text}", "delivery": "batch_api"},
    ),  # the provider has two rows
}


def run(pipeline, name, steps=None, **more):
    llm, options = (PUBLISHED | UNFINISHED)[name]
    pipeline.source, pipeline.anthropic = tickets(ROWS), name == "messages"
    usual, pipeline.llm = pipeline.llm, pipeline.llm | {"endpoint_id": "somewhere", **llm}
    try:
        return pipeline.run(steps, batch_id=name, commit=CommitPolicy(), **options, **more)
    finally:
        pipeline.llm = usual


def records(table):
    return json.loads(table.to_json(orient="records", double_precision=15))


def fill(url, folder):
    """Returns what the store does not hold: the published tables, and the batch that the provider has."""
    with SimulatedProvider(embedding_dimensions=4) as provider, dg.DagsterInstance.ephemeral() as instance:
        pipeline, tables = Pipeline(folder, provider, url, instance), {}
        for name in PUBLISHED:
            assert run(pipeline, name).success
            tables[name] = records(pipeline.table)

        provider.configure(respond=lambda call: Error(400) if number_of(call) == 1 else None)
        assert run(pipeline, "held").check["mode"] == "hold"

        provider.configure(respond=None, batch_hold=True)
        provider.configure(on_batch_step=lambda step: Error(500) if step == "before_poll" else None)
        assert "wait_budget" in run(pipeline, "out", wait_budget=timedelta(milliseconds=1)).error
        [batch] = httpx.get(f"{provider.base_url}/batches").json()["data"]
        lines = httpx.get(f"{provider.base_url}/files/{batch['input_file_id']}/content").text
    with Store(url) as store:
        store.idempotency_store("emails").complete("a@example.com", "sent")
    batch = {name: batch[name] for name in ("id", "input_file_id", "endpoint", "metadata")}
    return {"tables": tables, "provider_batch": batch | {"lines": lines}}


def dump_sqlite(url):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
        return "\n".join(connection.iterdump())


def dump_postgresql(url):
    command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return "\n".join(line for line in lines if line and not line.startswith(("--", "\\", "SET ")))


if __name__ == "__main__":
    into = Path(sys.argv[1])
    into.mkdir()
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        for kind, url, dump in [
            ("sqlite", f"sqlite:///{folder}/store.db", dump_sqlite),
            ("postgresql", server.new_database("released"), dump_postgresql),
        ]:
            (into / f"{kind}.json").write_text(json.dumps(fill(url, Path(folder))) + "\n")
            (into / f"{kind}.sql").write_text(dump(url) + "\n")
