"""The simulated provider, as a process of its own. `python -m benchmarks.server ENTRY_JSON` runs it."""

import json
import subprocess
import sys
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any
from zlib import crc32

from benchmarks.inputs import corpus
from benchmarks.scenarios import Entry
from perf_dagster.testing import Call, default_answer
from perf_dagster.testing.__main__ import main as simulator

EMBEDDING_DIMENSIONS = 1536
MAX_PROMPTS_COUNTED = 2_000_000  # each takes 200 bytes of the server's memory
TEAMS = ("Billing", "Bugs", "Accounts", "Sales")  # with kind="labels", each prompt names its own


def answer_to(prompt: str, reply_bytes: int) -> str:
    if not reply_bytes:
        return default_answer(prompt)
    start = crc32(prompt.encode()) % (len(corpus()) - reply_bytes)
    return corpus()[start : start + reply_bytes].strip()


@contextmanager
def serve(entry: Entry) -> Iterator[str]:
    """Yields its base URL."""
    command = [sys.executable, "-m", "benchmarks.server", json.dumps(asdict(entry))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def stats(base_url: str) -> Any:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{base_url}/_stats") as response:
        return json.load(response)


def _respond(entry: Entry) -> Callable[[Call], Any] | None:
    if entry.kind == "labels":
        return lambda call: {"team": next(team for team in TEAMS if team in call.prompt)}
    if entry.reply_bytes:
        corpus()  # before the clock starts
        return lambda call: answer_to(call.prompt, entry.reply_bytes)
    return None


def main(entry: Entry) -> None:
    assert simulator.callback is not None
    simulator.callback(
        respond=_respond(entry),
        latency_s=entry.latency_s,
        latency_sigma=entry.latency_sigma,
        embedding_dimensions=EMBEDDING_DIMENSIONS,
        count_prompts=entry.rows <= MAX_PROMPTS_COUNTED,
        record=False,
    )


if __name__ == "__main__":
    main(Entry(**json.loads(sys.argv[1])))
