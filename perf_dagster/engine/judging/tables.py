"""Puts outcomes, which are read stripe by stripe, back in source order beside the source's own columns."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from perf_dagster.engine.errors import SupersededError
from perf_dagster.engine.spill import Spill
from perf_dagster.results.outcomes import Outcomes
from perf_dagster.results.tables import FAILURE_SCHEMA, POSITION, beside
from perf_dagster.store.plan_contents import PartKind, PlanContents

RUN_BYTES = 16 * 2**20  # of our columns, in one piece of a table
# A spill's index grows with its groups times its size, so more runs than this are regrouped in two steps.
MOST_GROUPS = 256


class Partition(NamedTuple):
    key: str = ""  # blank for a batch with no partitions
    value: datetime | str | None = None  # for `partition_column`
    window: tuple[datetime, datetime] | None = None

    @property
    def parameters(self) -> dict[str, str | datetime]:
        """What a query may name."""
        named: dict[str, str | datetime] = {"partition": self.key} if self.key else {}
        return named | dict(zip(("partition_start", "partition_end"), self.window or (), strict=False))

    def constants(self, column: str | None) -> dict[str, pa.Scalar]:
        return {} if column is None else {column: pa.scalar(self.value or self.key)}


class SourceColumns:
    """What a plan has of its source: chunks of carried columns, and excerpts of the inputs."""

    def __init__(self, contents: PlanContents, key_columns: Sequence[str]) -> None:
        self.key_columns = list(key_columns)
        self._contents = contents
        self._chunks = contents.parts(PartKind.CARRIED)
        self.starts = [0, *accumulate(chunk.row_count for chunk in self._chunks)]

    def chunk_of(self, positions: pa.ChunkedArray) -> npt.NDArray[np.int64]:
        return np.asarray(np.searchsorted(self.starts, np.asarray(positions), "right") - 1)

    def carried(self, number: int) -> pa.Table:
        if not (found := self._contents.read([self._chunks[number]])):
            raise SupersededError
        return found[0]

    def beside(self, pieces: Iterator[pa.Table], columns: list[str] | None = None) -> Iterator[pa.Table]:
        """`pieces` have our columns, by position, and each lies within one chunk of the source."""
        for index, ours in enumerate(pieces):
            if len(ours) or index == 0:  # even an empty table has columns
                number = int(self.chunk_of(ours[POSITION.name][:1])[0]) if len(ours) else 0
                carried = self.carried(number)
                yield beside(
                    carried if columns is None else carried.select(columns), self.starts[number], ours
                )

    def inputs_at(self, positions: pa.ChunkedArray) -> pa.Table:
        """The keys and input excerpts of a few rows, in the order asked for."""
        numbers, excerpts = self.chunk_of(positions), self._contents.parts(PartKind.EXCERPTS)
        found = []
        for number in np.unique(numbers).tolist() or [0]:
            table = self.carried(number).select(self.key_columns)
            for inputs in self._contents.read(excerpts[number : number + 1]):
                for name in (name for name in inputs.column_names if name not in self.key_columns):
                    table = table.append_column(name, inputs[name])
            found.append(table.take(positions.to_numpy()[numbers == number] - self.starts[number]))
        return pa.concat_tables(found).take(np.argsort(np.argsort(numbers, kind="stable")))

    def with_inputs(self, ours: pa.Table) -> pa.Table:
        """A few answers or failures, with each row's key and inputs in place of its position."""
        table = self.inputs_at(ours[POSITION.name])
        for field, column in list(zip(ours.schema, ours.columns, strict=True))[1:]:
            table = table.append_column(field, column)
        return table


class _SourceOrder:
    """Rows go in in any order, and come out as runs of neighbours, each within one chunk of the source."""

    def __init__(self, source: SourceColumns, schema: pa.Schema) -> None:
        self.spill = Spill()
        self._source = source
        self._schema = schema
        self._run_rows = 0
        self._group_rows = 0  # 0 while each run is a group

    def add(self, rows: pa.Table) -> None:
        if not len(rows):
            return
        if not self._run_rows:  # the first rows are a random sample, so they show how wide the others are
            self._run_rows = RUN_BYTES * len(rows) // rows.nbytes + 1
            if (share := self._source.starts[-1] // MOST_GROUPS) > self._run_rows:
                self._group_rows = share
        self.spill.add(rows, self._run_starts(rows) // (self._group_rows or 1))

    def runs(self) -> Iterator[pa.Table]:
        if not self._run_rows:
            yield self._schema.empty_table()
        for number in self.spill.numbers():
            pieces = self.spill.group(number)
            yield from self._regrouped(pieces) if self._group_rows else [pa.concat_tables(pieces)]

    def _regrouped(self, pieces: Iterator[pa.Table]) -> Iterator[pa.Table]:
        with Spill() as by_run:
            for rows in pieces:
                by_run.add(rows, self._run_starts(rows))
            yield from (pa.concat_tables(by_run.group(number)) for number in by_run.numbers())

    def _run_starts(self, rows: pa.Table) -> npt.NDArray[np.int64]:
        """The first position of each row's run."""
        positions = np.asarray(rows[POSITION.name], np.int64)
        in_chunk = positions - np.take(self._source.starts, self._source.chunk_of(rows[POSITION.name]))
        return np.asarray(positions - in_chunk % self._run_rows)


class Tables:
    """The result and the failures. Each can be read any number of times, a piece at a time."""

    def __init__(
        self, source: SourceColumns, answer_schema: pa.Schema, constants: dict[str, pa.Scalar] | None = None
    ) -> None:
        self.source = source
        self._constants = constants or {}
        self._answers = _SourceOrder(source, answer_schema)
        self._failures = _SourceOrder(source, FAILURE_SCHEMA)

    def close(self) -> None:
        self._answers.spill.close()
        self._failures.spill.close()

    def add(self, outcomes: Outcomes) -> None:
        self._answers.add(outcomes.answers)
        self._failures.add(outcomes.failures)

    def answers(self) -> Iterator[pa.Table]:
        """Our columns of the result, by position, in at least one piece. No piece spans two chunks."""
        return self._answers.runs()

    def failed_rows(self) -> Iterator[pa.Table]:
        """Likewise, our columns of the failures."""
        return self._failures.runs()

    def results(self) -> Iterator[pa.Table]:
        return self._beside_source(self.answers(), None)

    def failures(self) -> Iterator[pa.Table]:
        return self._beside_source(self.failed_rows(), self.source.key_columns)

    def _beside_source(self, chunks: Iterator[pa.Table], columns: list[str] | None) -> Iterator[pa.Table]:
        for table in self.source.beside(chunks, columns):
            for name, value in self._constants.items():
                table = table.append_column(name, pa.repeat(value, len(table)))
            yield table
