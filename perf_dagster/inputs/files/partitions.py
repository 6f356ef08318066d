"""Columns that a dataset keeps in its folders' names, as in `lang=de/part-0.parquet`."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

import pyarrow as pa

from perf_dagster.inputs.files.file import SourceFile
from perf_dagster.inputs.files.parquet import ParquetTable
from perf_dagster.inputs.names import fold
from perf_dagster.inputs.tables import Table, WithColumns

_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")  # the second is DuckDB's
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def with_folder_columns(files: list[SourceFile], tables: list[Table], named: Sequence[str]) -> list[Table]:
    """A Parquet dataset gains all of them. Other files gain those that the batch names."""
    wanted = set(map(fold, named))
    values = []
    for file, table in zip(files, tables, strict=True):
        own = set(map(fold, table.names))
        in_dataset = _pairs(file.folders) if isinstance(table, ParquetTable) else {}
        pairs = _pairs(file.location.parts[:-1]).items()
        values.append(
            {n: v for n, v in pairs if fold(n) not in own and (n in in_dataset or fold(n) in wanted)}
        )
    texts = {
        n for pairs in values for n, v in pairs.items() if v is not None and not _WHOLE_NUMBER.fullmatch(v)
    }

    def typed(name: str, value: str | None) -> pa.Scalar:
        return pa.scalar(value, pa.large_string()).cast(pa.large_string() if name in texts else pa.int64())

    return [
        WithColumns(table, {name: typed(name, value) for name, value in pairs.items()}) if pairs else table
        for table, pairs in zip(tables, values, strict=True)
    ]


def _pairs(folders: Iterable[str]) -> dict[str, str | None]:
    split = (folder.partition("=") for folder in folders)
    return {
        unquote(name): None if value in _NULLS else unquote(value)
        for name, is_pair, value in split
        if is_pair
    }
