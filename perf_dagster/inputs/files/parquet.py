"""Parquet, read a few pages at a time, so that memory does not follow the size of a row group."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from perf_dagster.inputs.carried import ColumnType
from perf_dagster.inputs.columns import Column, storable
from perf_dagster.inputs.tables import block_rows
from perf_dagster.records import BatchError

_BUFFER_BYTES = 1 << 20


class ParquetTable:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as file:  # not kept open: a glob can match thousands of files
            self._fields = [field for field in file.schema_arrow if not _is_unnamed_index(field.name)]
            self.is_empty = not file.metadata.num_rows
        self.names: Sequence[str] = [field.name for field in self._fields]

    def column_type(self, position: int) -> ColumnType:
        return ColumnType(storable(self._fields[position].type))

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        names = [self.names[position] for position in positions]
        try:
            with self._open() as file:
                for group in range(file.num_row_groups):
                    size = file.metadata.row_group(group)
                    rows = block_rows(size.num_rows, size.total_byte_size)
                    for batch in file.iter_batches(rows, [group], names, use_threads=False):
                        yield [batch.column(name) for name in names]
        except (OSError, KeyError, pa.ArrowException) as error:
            raise BatchError(f"Cannot read {self._path}: {error}") from error

    def _open(self) -> Any:
        import pyarrow.parquet

        return pyarrow.parquet.ParquetFile(self._path, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _is_unnamed_index(name: str) -> bool:
    return name.startswith("__index_level_")
