"""A figure counts only if the work was done: each row billed once, and each answer handed in."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import parquet

from benchmarks import inputs
from benchmarks.contenders.task import ANSWERS_FILE, PROMPT
from benchmarks.scenarios import Entry
from benchmarks.server import EMBEDDING_DIMENSIONS
from perf_dagster.testing import default_answer, default_embedding

_COLUMNS = {"structured": "category", "embeddings": "embedding"}


class InvalidRunError(Exception):
    pass


def check_bill(stats: Mapping[str, Any], rows: int) -> None:
    if stats["billed"] != rows or stats["rebilled"]:
        raise InvalidRunError(
            f"{stats['billed']:,} billed for {rows:,} rows, {stats['rebilled']} of them again"
        )


def check_answers(entry: Entry, folder: Path, parts: Sequence[range]) -> None:
    tables = (table for ids in parts for table in inputs.blocks(ids, entry.row_bytes))
    texts = (text for table in tables for text in table["text"].to_pylist())
    for row, (text, answer) in enumerate(zip_longest(texts, _answers(entry, folder))):
        if text is None or answer is None or not _is_right(entry.kind, PROMPT.format(text=text), answer):
            raise InvalidRunError(f"row {row} has the wrong answer, {answer!r:.80}")


def _is_right(kind: str, prompt: str, answer: Any) -> bool:
    if kind == "embeddings":  # a peer hands in the first number of each vector
        first = float(answer) if isinstance(answer, str) else answer[0]
        return bool(np.float32(first) == default_embedding(prompt, EMBEDDING_DIMENSIONS)[0])
    return bool(answer if kind == "structured" else answer == default_answer(prompt))


def _answers(entry: Entry, folder: Path) -> Iterator[Any]:
    column = _COLUMNS.get(entry.kind, "answer")
    if entry.contender != "ours":
        with (folder / ANSWERS_FILE).open() as lines:
            yield from (line.removesuffix("\n") for line in lines)
    elif entry.destination == "parquet":
        for chunk in parquet.ParquetFile(folder / "triage.parquet").iter_batches(columns=[column]):
            yield from chunk[column].to_pylist()
    else:
        yield from pd.read_pickle(folder / "tables" / "triage")[column]
