"""Puts outcomes, which are read shard by shard, back in source order beside the source's own columns."""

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
        return np.searchsorted(self.starts, np.asarray(positions), "right") - 1

    def carried(self, number: int) -> pa.Table:
        if not (found := self._contents.read([self._chunks[number]])):
            raise SupersededError
        return found[0]

    def beside(self, chunks: Iterator[pa.Table], columns: list[str] | None = None) -> Iterator[pa.Table]:
        """`chunks` has our columns, by position, for each chunk of the source."""
        for number, ours in enumerate(chunks):
            if len(ours) or number == 0:  # even an empty table has columns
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


class Tables:
    """The result and the failures. Each can be read any number of times, a chunk at a time."""

    def __init__(
        self, source: SourceColumns, answer_schema: pa.Schema, constants: dict[str, pa.Scalar] | None = None
    ) -> None:
        self.source = source
        self._answer_schema = answer_schema
        self._constants = constants or {}
        self._answers = Spill()
        self._failures = Spill()

    def close(self) -> None:
        self._answers.close()
        self._failures.close()

    def add(self, outcomes: Outcomes) -> None:
        for spill, table in ((self._answers, outcomes.answers), (self._failures, outcomes.failures)):
            spill.add(table, self.source.chunk_of(table[POSITION.name]))

    def answers(self) -> Iterator[pa.Table]:
        """Our columns of the result, by position: one table for each chunk of the source."""
        return self._by_chunk(self._answers, self._answer_schema)

    def failed_rows(self) -> Iterator[pa.Table]:
        """Likewise, our columns of the failures."""
        return self._by_chunk(self._failures, FAILURE_SCHEMA)

    def results(self) -> Iterator[pa.Table]:
        return self._beside_source(self.answers(), None)

    def failures(self) -> Iterator[pa.Table]:
        return self._beside_source(self.failed_rows(), self.source.key_columns)

    def _by_chunk(self, spill: Spill, schema: pa.Schema) -> Iterator[pa.Table]:
        for number in range(len(self.source.starts) - 1):
            yield pa.concat_tables(spill.group(number) or [schema.empty_table()])

    def _beside_source(self, chunks: Iterator[pa.Table], columns: list[str] | None) -> Iterator[pa.Table]:
        for table in self.source.beside(chunks, columns):
            for name, value in self._constants.items():
                table = table.append_column(name, pa.repeat(value, len(table)))
            yield table
