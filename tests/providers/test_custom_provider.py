import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import dagster as dg
import pytest

from perf_dagster import BatchResource, RetryBudget, llm_batch
from tests.support.pipeline import QUIET, tickets

MANUAL = Path(__file__).parents[2] / "docs" / "providers.md"


class Acme(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((self.path, self.headers["x-acme-key"], request["max_new_tokens"]))
        reply = {"text": request["prompt"].upper(), "truncated": False, "tokens_in": 3, "tokens_out": 4}
        if request["prompt"].endswith("1"):
            reply |= self.server.oddity
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


@pytest.fixture
def acme():
    with ThreadingHTTPServer(("127.0.0.1", 0), Acme) as server:
        server.seen, server.oddity = [], {}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def llm(acme):
    section = MANUAL.read_text().partition("## Adding a provider")[2]
    defined = {"__name__": __name__}
    exec("\n".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL)), defined)
    return defined["AcmeProvider"](
        base_url=f"http://127.0.0.1:{acme.server_port}",
        api_key="k",
        prices={"m": {"input_mtok": 1, "output_mtok": 1}},
    )


def test_the_manuals_provider_runs_a_batch(pipeline, acme, llm):
    assets, resources = pipeline.definitions(max_output_tokens=9)
    resources["llm"] = llm
    for _ in range(2):
        dg.materialize(assets, resources=resources, run_config=QUIET)
    assert pipeline.table["answer"].tolist() == [f"CLASSIFY TICKET {n}" for n in range(3)]
    assert acme.seen == [("/generate", "k", 9)] * 3


def run_three_rows(llm, tmp_path):
    batch = llm_batch(
        "b", key="id", prompt="{text}", model="m", max_output_tokens=9, retries=RetryBudget(max_retries=0)
    )
    return batch.run(tickets(3), llm=llm, store=BatchResource(store_url=f"sqlite:///{tmp_path}/acme.db"))


@pytest.mark.parametrize("count", [None, "many", -5, 10**30])
def test_an_odd_token_count_costs_no_answer(acme, llm, tmp_path, count):
    acme.oddity = {"tokens_out": count}
    for _ in range(2):
        assert run_three_rows(llm, tmp_path).table["_cost_usd"].isna().tolist() == [False, True, False]
    assert len(acme.seen) == 3


def test_content_that_is_not_text_fails_its_row_alone(acme, llm, tmp_path):
    acme.oddity = {"text": ["a"]}
    assert run_three_rows(llm, tmp_path).failures[["id", "cause"]].values.tolist() == [
        [1, "unreadable_reply"]
    ]
