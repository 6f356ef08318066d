"""Seeded tickets of varied text and length. Every file format holds the same rows."""

from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

SEED = 7
WORDS = 20_000
CORPUS_WORDS = 3_000_000
BLOCK_BYTES = 40_000_000


@cache
def corpus() -> str:
    """Made-up words with a natural language's frequencies, so that it compresses about as prose does."""
    random = np.random.default_rng(SEED)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = ["".join(random.choice(letters, length)) for length in random.integers(2, 10, WORDS)]
    weights = 1 / np.arange(1, WORDS + 1)
    return " ".join(words[word] for word in random.choice(WORDS, CORPUS_WORDS, p=weights / weights.sum()))


def blocks(ids: range, row_bytes: int, keep_bytes: int = 0) -> Iterator[pa.Table]:
    """`id` and `text` and, with `keep_bytes`, a `page` of about that size."""
    block_rows = BLOCK_BYTES // (row_bytes + keep_bytes)
    for start in range(0, len(ids), block_rows):
        block = ids[start : start + block_rows]
        random = np.random.default_rng([SEED, block.start])
        table = pa.table({"id": pa.array(block, pa.int64()), "text": _texts(random, block, row_bytes)})
        yield table.append_column("page", _texts(random, block, keep_bytes)) if keep_bytes else table


def _texts(random: np.random.Generator, ids: range, size: int) -> pa.Array:
    """Each starts with its id, so no two are alike, and is half to one and a half times `size`."""
    words = corpus()
    lengths = random.integers(size // 2, size * 3 // 2, len(ids)).tolist()
    offsets = random.integers(0, len(words) - 2 * size, len(ids)).tolist()
    return pa.array(
        f"#{id} {words[offset : offset + length]}"[:length]
        for id, offset, length in zip(ids, offsets, lengths, strict=True)
    )


def input_file(folder: Path, ids: range, row_bytes: int, suffix: str, keep_bytes: int = 0) -> Path:
    """Written once, and then reused."""
    path = folder / f"{ids.start:09d}-{ids.stop:09d}-{row_bytes}-{keep_bytes}.{suffix}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".unfinished")
        _write(unfinished, suffix, blocks(ids, row_bytes, keep_bytes))
        unfinished.rename(path)
    return path


def _write(path: Path, suffix: str, tables: Iterator[pa.Table]) -> None:
    if suffix == "jsonl":
        with path.open("wb") as file:
            file.writelines(msgspec.json.Encoder().encode_lines(table.to_pylist()) for table in tables)
        return
    first = next(tables)
    with {"csv": csv.CSVWriter, "parquet": parquet.ParquetWriter}[suffix](path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
