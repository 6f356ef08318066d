"""A figure counts only if the work was done: each row billed once, and each answer handed in."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import parquet

from benchmarks import inputs, warehouse
from benchmarks.contenders.task import ANSWERS_FILE, PROMPT, Task
from benchmarks.scenarios import Entry
from benchmarks.server import EMBEDDING_DIMENSIONS, answer_to
from perf_dagster.testing import default_embedding


class InvalidRunError(Exception):
    pass


def check_bill(stats: Mapping[str, Any], rows: int) -> None:
    if stats["billed"] != rows or stats["rebilled"]:
        raise InvalidRunError(
            f"{stats['billed']:,} billed for {rows:,} rows, {stats['rebilled']} of them again"
        )


def check_answers(entry: Entry, task: Task, parts: Sequence[range]) -> None:
    tables = (table for ids in parts for table in inputs.blocks(ids, entry.row_bytes, entry.keep_bytes))
    texts = (text for table in tables for text in table["text"].to_pylist())
    for row, (text, answer) in enumerate(zip_longest(texts, _answers(entry, task))):
        if text is None or answer is None or not _is_right(entry, PROMPT.format(text=text), answer):
            raise InvalidRunError(f"row {row} has the wrong answer, {answer!r:.80}")


def _is_right(entry: Entry, prompt: str, answer: Any) -> bool:
    if entry.kind == "embeddings":  # a peer hands in the first number of each vector
        first = float(answer) if isinstance(answer, str) else answer[0]
        return bool(np.float32(first) == default_embedding(prompt, EMBEDDING_DIMENSIONS)[0])
    return bool(answer if entry.kind == "structured" else answer == answer_to(prompt, entry.reply_bytes))


def _answers(entry: Entry, task: Task) -> Iterator[Any]:
    folder, column = Path(task.folder), task.answer_column
    if entry.contender != "ours":
        with (folder / ANSWERS_FILE).open() as lines:
            yield from (line.removesuffix("\n") for line in lines)
    elif entry.destination == "sql":
        yield from warehouse.answers(task.warehouse_url, column)
    elif entry.destination == "parquet":
        for chunk in parquet.ParquetFile(folder / "triage.parquet").iter_batches(2_000, columns=[column]):
            yield from chunk[column].to_numpy(zero_copy_only=False)
    else:
        yield from pd.read_pickle(folder / "tables" / "triage")[column]
