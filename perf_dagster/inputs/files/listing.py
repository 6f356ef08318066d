"""The files that a path, a glob or a folder stands for."""

import glob
import os
import re
from itertools import takewhile
from pathlib import Path

from perf_dagster.inputs.files.file import SourceFile, reading
from perf_dagster.inputs.files.parquet import SUFFIXES as PARQUET_SUFFIXES
from perf_dagster.inputs.paths import Location, shown_path
from perf_dagster.records import BatchError

# Hidden files, the lock file beside a workbook that is open, and what Spark leaves beside its parts.
_NOT_DATA = re.compile(r"\..*|~\$.*|_(temporary|SUCCESS|(common_)?metadata|(started|committed)_\w+)")
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def matching_files(source: Location) -> list[SourceFile]:
    """In the order of their paths."""
    with reading(shown_path(source)):
        if not isinstance(source, Path):
            source.fs.invalidate_cache()  # fsspec remembers listings for as long as the process lives
        if source.is_file():
            return [SourceFile(source)]
        files = _dataset(source) if source.is_dir() else _glob(source)
        if files and files[0].format in PARQUET_SUFFIXES:
            _refuse_table_formats(files[0].location.parents[len(files[0].folders)])
    if not files:
        shown = shown_path(source.absolute())
        raise BatchError(f"No file matches the source {shown}. Check the path, and that it may be read.")
    return files


def _refuse_table_formats(folder: Location) -> None:
    for log, kind in _TABLE_LOGS.items():
        if (folder / log).exists():
            raise BatchError(
                f"{shown_path(folder)} is a {kind} table, whose files also hold its deleted rows. "
                "Load it in an asset of its own."
            )


def _glob(pattern: Location) -> list[SourceFile]:
    fixed = len(list(takewhile(lambda part: not glob.has_magic(part), pattern.parts)))
    found: list[Location]
    if isinstance(pattern, Path):
        found = [
            Path(name) for name in sorted(glob.glob(str(pattern), recursive=True)) if os.path.isfile(name)
        ]
    else:
        entries = pattern.fs.glob(pattern.path, detail=True)
        names = sorted(name for name, entry in entries.items() if entry["type"] == "file")
        found = [pattern.with_segments(name) for name in names]
    spelt_out = set(pattern.parts)
    return [
        SourceFile(path, path.parts[fixed:-1])
        for path in found
        if not any(map(_NOT_DATA.fullmatch, set(path.parts[fixed:]) - spelt_out))
    ]


def _dataset(folder: Location) -> list[SourceFile]:
    """The parts of a Parquet dataset, as Spark, Hive, pandas, Polars and DuckDB write one."""
    literal = Path(glob.escape(str(folder))) if isinstance(folder, Path) else folder
    files = []
    for found in _glob(literal / "**" / "*"):
        below = found.location.parts[len(folder.parts) :]
        if any(part.startswith("_") and "=" not in part for part in below):
            continue
        file = SourceFile(found.location, below[:-1], default_format=PARQUET_SUFFIXES[0])
        if file.format not in PARQUET_SUFFIXES:
            raise BatchError(
                f"The source {shown_path(folder)} is a folder, and {below[-1]} in it is not Parquet. "
                f"Name the files with a glob, as in {shown_path(folder / f'*{file.format}')}."
            )
        files.append(file)
    return files
