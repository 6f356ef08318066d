"""Runs a batch against the simulated provider, which gives each row the label that a file has for it."""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import create_model

from benchmarks.meter import MAXRSS_UNIT
from perf_dagster import AnthropicProvider, BatchResource, llm_batch
from perf_dagster.testing import Call, SimulatedProvider

PRICES = {"input_mtok": 1.0, "output_mtok": 5.0, "cache_read_mtok": 0.1, "cache_write_mtok": 1.25}
ROWS_PER_BLOCK = 50_000


@dataclass(frozen=True)
class Figures:
    bought: int
    agreement: float
    wall_s: float
    cpu_s: float
    peak_mb: float
    requests: int = 0
    cached_usd: float = 0.0
    uncached_usd: float = 0.0


def write_source(texts: list[str], rows: int, path: Path) -> None:
    """Row n is made from text n, or past the last from an earlier one with two of its words changed."""
    random, words = np.random.default_rng(0), " ".join(texts).split()

    def text(row: int) -> str:
        own = texts[row % len(texts)].split()
        for _ in range(2 * (row >= len(texts))):
            own[random.integers(len(own))] = words[random.integers(len(words))]
        return " ".join(own)

    with pq.ParquetWriter(path, pa.schema({"id": pa.int64(), "text": pa.string()})) as writer:
        for start in range(0, rows, ROWS_PER_BLOCK):
            ids = range(start, min(rows, start + ROWS_PER_BLOCK))
            # The simulator finds the label by a number. Scrambled, it says nothing to the classifier.
            marked = [f"{text(id)} #{id * _SCRAMBLE % _PRIME}" for id in ids]
            writer.write_table(pa.table({"id": ids, "text": marked}, writer.schema))


_PRIME, _SCRAMBLE = 2**31 - 1, 1_583_458_089
_UNSCRAMBLE = pow(_SCRAMBLE, -1, _PRIME)


def measure(source: Path, labels: list[str], options: dict[str, Any], per_minute: float | None) -> Figures:
    def respond(call: Call) -> dict[str, str]:
        return {"intent": labels[int(call.prompt.rpartition("#")[2]) * _UNSCRAMBLE % _PRIME % len(labels)]}

    settings = {"requests_per_minute": per_minute, "record": False, "count_prompts": False}
    with (
        SimulatedProvider(respond=respond, **settings) as provider,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        figures = process.submit(_run, source, labels, options, provider.anthropic_base_url).result()
        stats = provider.stats
    uncached = stats.input_tokens * PRICES["input_mtok"] + stats.output_tokens * PRICES["output_mtok"]
    discount = sum(
        tokens * (PRICES["input_mtok"] - PRICES[price])
        for tokens, price in (
            (stats.cache_read_tokens, "cache_read_mtok"),
            (stats.cache_write_tokens, "cache_write_mtok"),
        )
    )
    return Figures(*figures, stats.requests - stats.throttled, (uncached - discount) / 1e6, uncached / 1e6)


def _run(source: Path, labels: list[str], options: dict[str, Any], base_url: str) -> tuple[Any, ...]:
    choices = sorted(set(labels))
    batch = llm_batch(
        "intents",
        key="id",
        system="Say which of these intents a bank customer's message has.\n" + "\n".join(choices),
        prompt="{text}",
        model="model",
        output=create_model("Intent", intent=(Literal[*choices], ...)),
        **options,
    )
    llm = AnthropicProvider(base_url=base_url, prices={"model": PRICES})
    started, cpu_before = time.perf_counter(), time.process_time()
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        result = batch.run(source, llm=llm, store=BatchResource(store_url=f"sqlite:///{folder}/store.db"))
    wall_s, cpu_s = time.perf_counter() - started, time.process_time() - cpu_before
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT / 1e6
    assert result.verdict["mode"] == "all", result
    table = result.table
    agreement = np.mean(
        pd.Series(labels).take(table["id"] % len(labels)).to_numpy() == table["intent"].to_numpy()
    )
    return result.verdict["bought"], float(agreement), wall_s, cpu_s, peak_mb
