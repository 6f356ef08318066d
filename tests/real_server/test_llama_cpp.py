"""A real inference server that enforces schemas. `make real-server` installs it and runs these tests.

With `DATA=file.csv` (columns `text` and `category`) they use 200 of its rows, and print what they measure.
"""

import os
import subprocess
from pathlib import Path
from typing import Literal

import pandas as pd
import pytest
from pydantic import create_model

from perf_dagster.records import Finish
from perf_dagster.wire import ANTHROPIC_MESSAGES, Endpoint
from tests.wire.support import TEXT_FORMATS, call, prompt

SERVER_PYTHON = os.environ.get("LLAMA_CPP_PYTHON")
ROWS = 200
FREE = {"model": {"input_mtok": 0, "output_mtok": 0}}
QUESTIONS = {
    "My new card has not come.": "card_arrival",
    "When will my card be delivered?": "card_arrival",
    "Why was I charged for sending money?": "transfer_fee",
    "Is there a fee for a transfer?": "transfer_fee",
    "I forgot my PIN.": "pin_reset",
    "How do I get a new PIN?": "pin_reset",
}

pytestmark = [
    pytest.mark.skipif(not SERVER_PYTHON, reason="run by `make real-server`"),
    pytest.mark.slow,
    pytest.mark.timeout(3600),
]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    log = tmp_path_factory.mktemp("llama") / "server.log"
    command = [SERVER_PYTHON, Path(__file__).with_name("serve.py")]
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as server,
    ):
        ready = next((line for line in server.stdout if line.startswith("ready at")), None)
        assert ready, log.read_text()
        yield ready.split()[-1]


@pytest.fixture
def classifier(pipeline, address):
    if path := os.environ.get("DATA"):
        table = pd.read_csv(path)
    else:
        table = pd.DataFrame(QUESTIONS.items(), columns=["text", "category"])
    labels = tuple(sorted(set(table["category"])))
    pipeline.source = table.sample(min(ROWS, len(table)), random_state=0).reset_index(names="id")
    pipeline.llm = {"base_url": f"{address}/v1", "max_concurrency": 2, "prices": FREE}
    pipeline.options |= {
        "system": f"You label a bank customer's question with its intent. The intents: {', '.join(labels)}.",
        "prompt": "Question: {text}\nWhich intent fits it best?",
        "output": create_model("Intent", intent=Literal[labels]),
        "keep": ["category"],
        "params": {"temperature": 0},
        "max_output_tokens": 48,
    }
    return pipeline


def accuracy(table):
    right = (table["intent"].astype(str) == table["category"]).sum()
    return f"{right} of {len(table)} right, using {table['intent'].nunique()} labels"


def test_every_row_is_published_with_one_of_the_labels(classifier):
    run = classifier.run()
    assert run.success, run.error
    assert (len(classifier.table), len(classifier.failures)) == (len(classifier.source), 0)
    print("\nOne row a request:", accuracy(classifier.table))


def test_the_sample_decides_whether_packed_rows_are_published(classifier):
    run = classifier.run(pack=10)
    [check] = [c for c in run.result.get_asset_check_evaluations() if c.check_name == "pack_agreement"]
    assert check.metadata["sampled"].value > 0
    assert (classifier.table is not None) == check.passed
    print("\nTen rows a request:", check.description)


@pytest.mark.parametrize("format", TEXT_FORMATS, ids=lambda format: format.name)
def test_a_streamed_reply_equals_an_unstreamed_one(address, format, monkeypatch):
    endpoint = Endpoint(format=format, base_url=address if format is ANTHROPIC_MESSAGES else f"{address}/v1")
    question = [prompt("What is the capital of France? Answer in one sentence.")]
    spec = {"params": {"temperature": 0}, "max_output_tokens": 64}
    [plain] = call(endpoint, question, **spec)
    monkeypatch.setattr("perf_dagster.wire.streams.choice.LONG_OUTPUT_TOKENS", 0)
    monkeypatch.setattr("perf_dagster.wire.http._read", None)  # so that only a stream can be read
    [streamed] = call(endpoint, question, **spec)
    assert "Paris" in plain.content
    assert (streamed.content, streamed.finish) == (plain.content, Finish.COMPLETE)
    assert streamed.usage.input_tokens == plain.usage.input_tokens
    assert streamed.usage.output_tokens == plain.usage.output_tokens
