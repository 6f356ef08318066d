"""Regroups more rows than fit in memory."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import IO

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from perf_dagster.results.destination import naming_full_disk
from perf_dagster.results.vectors import take_rows
from perf_dagster.store.plan_contents import unpack

MEMORY_BYTES = 24 * 2**20


def naming_full_temporary_disk() -> AbstractContextManager[None]:
    way_out = "Free some, or set TMPDIR to a larger disk, and run again."
    return naming_full_disk(f"temporary files in {tempfile.gettempdir()}", way_out)


class Spill:
    """Rows go in with a group number each, and come out by group, in the order that they went in."""

    def __init__(self) -> None:
        self._waiting: list[tuple[pa.Table, npt.NDArray[np.int64]]] = []
        self._waiting_bytes = 0
        self._file: IO[bytes] | None = None
        self._pieces: dict[int, list[pa.Table | tuple[int, int]]] = defaultdict(list)
        self._rows: dict[int, int] = defaultdict(int)
        self._bytes: dict[int, float] = defaultdict(float)

    def __enter__(self) -> Spill:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._pieces.clear()
        pa.default_memory_pool().release_unused()  # or the next step would come on top of it

    def add(self, table: pa.Table, groups: npt.ArrayLike) -> None:
        if not len(table):
            return
        self._waiting.append((table, np.asarray(groups)))
        self._waiting_bytes += table.nbytes
        if self._waiting_bytes > MEMORY_BYTES:
            self._file = self._file or tempfile.TemporaryFile(prefix="perf-dagster-")  # noqa: SIM115
            self._distribute()

    def numbers(self) -> list[int]:
        self._distribute()
        return sorted(self._pieces)

    def group(self, number: int) -> Iterator[pa.Table]:
        self._distribute()
        return map(self._load, self._pieces.get(number, []))

    def ranges(self, *, rows: int, size: int) -> Iterator[tuple[range, pa.Table]]:
        """Neighbouring groups together, until they reach so many rows or bytes."""
        numbers = self.numbers()
        taken: list[int] = []
        for number in numbers:
            taken.append(number)
            full = (
                sum(map(self._rows.__getitem__, taken)) >= rows
                or sum(map(self._bytes.__getitem__, taken)) >= size
            )
            if full or number == numbers[-1]:
                yield range(taken[0], number + 1), pa.concat_tables(t for n in taken for t in self.group(n))
                taken = []

    def _distribute(self) -> None:
        if not self._waiting:
            return
        groups = np.concatenate([groups for _, groups in self._waiting])
        order = np.argsort(groups, kind="stable")
        table = pa.concat_tables(table for table, _ in self._waiting)
        row_bytes = self._waiting_bytes / len(table)
        self._waiting, self._waiting_bytes = [], 0
        table = take_rows(table, order)
        for number, piece in runs_of(table, groups[order]):
            self._rows[number] += len(piece)
            self._bytes[number] += len(piece) * row_bytes
            self._pieces[number].append(piece if self._file is None else self._write(self._file, piece))

    @staticmethod
    def _write(file: IO[bytes], piece: pa.Table) -> tuple[int, int]:
        start = file.seek(0, 2)
        with pa.ipc.new_stream(file, piece.schema) as writer:
            writer.write_table(piece)
        return start, file.tell() - start

    def _load(self, piece: pa.Table | tuple[int, int]) -> pa.Table:
        if self._file is None or not isinstance(piece, tuple):
            return piece
        self._file.seek(piece[0])
        return unpack(self._file.read(piece[1]))


def runs_of(table: pa.Table, sorted_groups: npt.NDArray[np.int64]) -> Iterator[tuple[int, pa.Table]]:
    numbers, starts, counts = np.unique(sorted_groups, return_index=True, return_counts=True)
    for number, start, count in zip(numbers.tolist(), starts.tolist(), counts.tolist(), strict=True):
        yield number, table.slice(start, count)
