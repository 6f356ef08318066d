"""Sources that are files: one path or a glob, in any of the formats below."""

import glob
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa

from perf_dagster.inputs.files.delimited import read_delimited
from perf_dagster.inputs.files.excel import read_excel
from perf_dagster.inputs.files.json_lines import read_json_lines
from perf_dagster.inputs.files.parquet import ParquetTable
from perf_dagster.inputs.tables import Table
from perf_dagster.records import BatchError

# Each takes the path and the columns that the batch names, by which a header is told from a title.
_READERS: dict[str, Callable[[Path, Sequence[str]], Table]] = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], read_delimited),
    **dict.fromkeys([".jsonl", ".ndjson"], lambda path, _: read_json_lines(path)),
    **dict.fromkeys([".parquet", ".pq"], lambda path, _: ParquetTable(path)),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], read_excel),
}
_NOT_DATA = (".", "~$")  # hidden files, and the lock file beside a workbook that is open


def matching_files(source: os.PathLike[str]) -> list[Path]:
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path):
        raise BatchError(
            f"The source {path} is a folder. Name its files with a glob, as in {path / '*.csv'}."
        )
    if os.path.isfile(path):
        return [path]
    found = map(Path, sorted(glob.glob(str(path), recursive=True)))
    files = [file for file in found if file.is_file() and not file.name.startswith(_NOT_DATA)]
    if not files:
        raise BatchError(f"No file matches the source {path.absolute()}. Check the path.")
    return files


def read_file(path: Path, named: Sequence[str]) -> Table:
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise BatchError(
            f"Cannot tell the format of {path}. Its name must end in one of {', '.join(_READERS)}."
        )
    try:
        return reader(path, named)
    except (OSError, pa.ArrowException) as error:
        raise BatchError(f"Cannot read {path}: {error}") from error
