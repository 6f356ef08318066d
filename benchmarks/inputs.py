"""Seeded tickets of varied text and length. Every file format holds the same rows."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

SEED = 7
WORDS = 20_000
CORPUS_WORDS = 3_000_000
BLOCK_BYTES = 40_000_000
SCHEMA = pa.schema({"id": pa.int64(), "text": pa.string()})


@cache
def _corpus() -> str:
    """Made-up words with a natural language's frequencies, so that it compresses about as prose does."""
    random = np.random.default_rng(SEED)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = ["".join(random.choice(letters, length)) for length in random.integers(2, 10, WORDS)]
    weights = 1 / np.arange(1, WORDS + 1)
    return " ".join(words[word] for word in random.choice(WORDS, CORPUS_WORDS, p=weights / weights.sum()))


def blocks(ids: range, row_bytes: int) -> Iterator[pa.Table]:
    """Each text starts with its id, so no two are alike, and is half to one and a half times `row_bytes`."""
    corpus, block_rows = _corpus(), BLOCK_BYTES // row_bytes
    for start in range(0, len(ids), block_rows):
        block = ids[start : start + block_rows]
        random = np.random.default_rng([SEED, block.start])
        lengths = random.integers(row_bytes // 2, row_bytes * 3 // 2, len(block)).tolist()
        offsets = random.integers(0, len(corpus) - 2 * row_bytes, len(block)).tolist()
        texts = [
            f"#{id} {corpus[offset : offset + length]}"[:length]
            for id, offset, length in zip(block, offsets, lengths, strict=True)
        ]
        yield pa.table([pa.array(block), texts], schema=SCHEMA)


def input_file(folder: Path, ids: range, row_bytes: int, suffix: str) -> Path:
    """Written once, and then reused."""
    path = folder / f"{ids.start:09d}-{ids.stop:09d}-{row_bytes}.{suffix}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".unfinished")
        _write(unfinished, suffix, blocks(ids, row_bytes))
        unfinished.rename(path)
    return path


def _write(path: Path, suffix: str, tables: Iterator[pa.Table]) -> None:
    if suffix == "jsonl":
        with path.open("wb") as file:
            file.writelines(msgspec.json.Encoder().encode_lines(table.to_pylist()) for table in tables)
        return
    with {"csv": csv.CSVWriter, "parquet": parquet.ParquetWriter}[suffix](path, SCHEMA) as writer:
        for table in tables:
            writer.write_table(table)
