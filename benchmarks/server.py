"""The simulated provider, as a process of its own."""

import json
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benchmarks.scenarios import Entry

EMBEDDING_DIMENSIONS = 1536
MAX_PROMPTS_COUNTED = 2_000_000  # each takes 200 bytes of the server's memory


@contextmanager
def serve(entry: Entry) -> Iterator[str]:
    """Yields its base URL."""
    command = [
        *(sys.executable, "-m", "perf_dagster.testing"),
        f"--latency-s={entry.latency_s}",
        f"--latency-sigma={entry.latency_sigma}",
        f"--embedding-dimensions={EMBEDDING_DIMENSIONS}",
        "--count-prompts" if entry.rows <= MAX_PROMPTS_COUNTED else "--no-count-prompts",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def stats(base_url: str) -> Any:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{base_url}/_stats") as response:
        return json.load(response)
