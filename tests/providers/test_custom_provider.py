import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import dagster as dg
import pytest

from tests.support.pipeline import QUIET

MANUAL = Path(__file__).parents[2] / "docs" / "providers.md"


class Acme(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((self.path, self.headers["x-acme-key"], request["max_new_tokens"]))
        reply = {"text": request["prompt"].upper(), "truncated": False, "tokens_in": 3, "tokens_out": 4}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


@pytest.fixture
def acme():
    with ThreadingHTTPServer(("127.0.0.1", 0), Acme) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_the_manuals_provider_runs_a_batch(pipeline, acme):
    section = MANUAL.read_text().partition("## Adding a provider")[2]
    defined = {"__name__": __name__}
    exec("\n".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL)), defined)
    assets, resources = pipeline.definitions(max_output_tokens=9)
    resources["llm"] = defined["AcmeProvider"](base_url=f"http://127.0.0.1:{acme.server_port}", api_key="k")
    for _ in range(2):
        dg.materialize(assets, resources=resources, run_config=QUIET)
    assert pipeline.table["answer"].tolist() == [f"CLASSIFY TICKET {n}" for n in range(3)]
    assert acme.seen == [("/generate", "k", 9)] * 3
