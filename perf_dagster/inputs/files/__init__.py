"""Sources that are files: a path, a glob or a Parquet folder, in any of the formats below."""

from collections.abc import Callable

from perf_dagster.inputs.files.delimited import DelimitedTable
from perf_dagster.inputs.files.excel import read_excel
from perf_dagster.inputs.files.file import SourceFile
from perf_dagster.inputs.files.json_rows import JsonTable
from perf_dagster.inputs.files.listing import matching_files
from perf_dagster.inputs.files.parquet import SUFFIXES as PARQUET_SUFFIXES
from perf_dagster.inputs.files.parquet import ParquetTable
from perf_dagster.inputs.files.partitions import with_folder_columns
from perf_dagster.inputs.paths import Location
from perf_dagster.inputs.tables import Part, ReadOptions, Table
from perf_dagster.records import BatchError

_READERS: dict[str, Callable[[SourceFile, ReadOptions], Table]] = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], DelimitedTable),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], JsonTable),
    **dict.fromkeys(PARQUET_SUFFIXES, lambda file, _: ParquetTable(file)),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], read_excel),
}

SUFFIXES = (*_READERS, ".gz", ".bz2", ".zst")


def open_files(source: Location, options: ReadOptions) -> list[Part]:
    files = matching_files(source)
    tables = with_folder_columns(files, [_open(file, options) for file in files], options.named)
    return [Part(file.label, table) for file, table in zip(files, tables, strict=True)]


def _open(file: SourceFile, options: ReadOptions) -> Table:
    reader = _READERS.get(file.format)
    if reader is None:
        raise BatchError(
            f"Cannot tell the format of {file.label}. Its name must end in one of {', '.join(_READERS)}, "
            "and then in .gz, .bz2 or .zst if it is compressed."
        )
    return reader(file, options)
