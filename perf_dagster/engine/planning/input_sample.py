"""Keeps the whole inputs of a random sample of a plan's rows, from which `review` makes a sheet."""

import heapq
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from perf_dagster.inputs.cells import spell
from perf_dagster.inputs.columns import Column, values_of
from perf_dagster.inputs.errors import RowError
from perf_dagster.results.tables import POSITION

MAX_ROWS = 1_000
MAX_CHARS = 4_000_000


class InputSample:
    """Each row draws a number, and those with the lowest are kept."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._kept: list[tuple[float, int, dict[str, str]]] = []  # a heap, with the highest number on top
        self._below = 1.0
        self._chars = 0

    def offer(self, first_position: int, rows: int, columns: Mapping[str, Column]) -> None:
        numbers = self._random.random(rows)
        lowest = np.flatnonzero(numbers < self._below)
        lowest = lowest[numbers[lowest].argsort()[:MAX_ROWS]]
        if not len(lowest):
            return
        texts = {name: list(map(_text, _take(column, lowest))) for name, column in columns.items()}
        for number, index in enumerate(lowest.tolist()):
            if numbers[index] >= self._below:
                break
            row = {name: column[number] for name, column in texts.items()}
            heapq.heappush(self._kept, (-numbers[index], first_position + index, row))
            self._chars += sum(map(len, row.values()))
            while len(self._kept) > MAX_ROWS or self._chars > MAX_CHARS:
                negated, _, row = heapq.heappop(self._kept)
                self._below, self._chars = -negated, self._chars - sum(map(len, row.values()))

    def table(self) -> pa.Table:
        names = dict.fromkeys(name for _, _, row in self._kept for name in row)
        columns = {name: pa.array([row.get(name) for _, _, row in self._kept], pa.string()) for name in names}
        return pa.table(columns | {POSITION.name: pa.array([each[1] for each in self._kept], POSITION.type)})


def _take(column: Column, indexes: Any) -> list[Any]:
    return values_of(
        [column[index] for index in indexes] if isinstance(column, list) else column.take(indexes)
    )


def _text(cell: Any) -> str:
    try:
        text = spell(cell)
    except RowError:  # such as an image
        return ""
    return text if text.isascii() else text.encode(errors="replace").decode()
