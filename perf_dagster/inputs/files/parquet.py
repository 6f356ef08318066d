"""Parquet, read a few pages at a time, so that memory does not follow the size of a row group."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from perf_dagster.inputs.arrow_columns import ArrowColumns
from perf_dagster.inputs.carried import ColumnType
from perf_dagster.inputs.columns import Column
from perf_dagster.inputs.files.file import SourceFile
from perf_dagster.inputs.tables import block_rows

SUFFIXES = (".parquet", ".pq")

_BUFFER_BYTES = 1 << 20
_SAMPLE_ROWS = 32


class ParquetTable:
    def __init__(self, file: SourceFile) -> None:
        self._file = file
        with self._open() as parquet:
            rows = parquet.metadata.num_rows
            intervals = [leaf.path for leaf in parquet.schema if leaf.converted_type == "INTERVAL"]
            self._columns = ArrowColumns(parquet.schema_arrow, rows, intervals)
        self.names = self._columns.names
        self.is_empty = not rows

    def column_type(self, position: int) -> ColumnType:
        return self._columns.column_type(position)

    def blocks(self, positions: Sequence[int]) -> Iterator[list[Column]]:
        fields = self._columns.fields(positions)
        first_row = 0
        with self._open() as parquet:
            names = {index: parquet.schema_arrow.field(index).name for index in fields}
            # A row group's stated size counts a value that repeats only once, so look at some rows too.
            sample = parquet.iter_batches(_SAMPLE_ROWS, columns=list(names.values()), use_threads=False)
            most = min((block_rows(each.num_rows, each.nbytes) for each in islice(sample, 1)), default=1)
            del sample  # and its pages
            for group in range(parquet.num_row_groups):
                size = parquet.metadata.row_group(group)
                rows = min(most, block_rows(size.num_rows, size.total_byte_size))
                for batch in parquet.iter_batches(rows, [group], list(names.values()), use_threads=False):
                    arrays = {index: batch.column(name) for index, name in names.items()}
                    yield self._columns.block(positions, arrays, first_row, batch.num_rows)
                    first_row += batch.num_rows

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import pyarrow.parquet

        with self._file.seekable() as file:
            # Spark's timestamps reach the year 9999, which nanoseconds would wrap around to 1816.
            yield pyarrow.parquet.ParquetFile(
                file,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            )
