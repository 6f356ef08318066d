"""What a user may give as a source, as a list of tables."""

import sys
from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from perf_dagster.inputs.files import open_files
from perf_dagster.inputs.frames import PandasTable, PolarsTable
from perf_dagster.inputs.names import fold
from perf_dagster.inputs.paths import is_path, resolve_path
from perf_dagster.inputs.tables import ArrowTable, Part, ReadOptions, StreamTable, Table
from perf_dagster.records import BatchError


def open_source(source: Any, options: ReadOptions) -> list[Part]:
    """The parts that have rows, or else one that has columns."""
    if is_path(source):
        parts = open_files(resolve_path(source), options)
    elif isinstance(source, Mapping):
        labelled = {f"partition {key!r}": source[key] for key in sorted(source, key=str)}
        parts = [Part(label, _open_table(table, label, options)) for label, table in labelled.items()]
    else:
        parts = [Part("the source", _open_table(source, "the source", options))]
    if filled := [part for part in parts if not part.table.is_empty]:
        return filled
    if with_columns := [part for part in parts if part.table.names]:
        return with_columns[:1]
    raise BatchError(
        "The source is empty: it has no rows and no columns. Check the asset or file that feeds it."
    )


def _open_table(table: Any, label: str, options: ReadOptions) -> Table:
    if isinstance(table, pd.DataFrame):
        return PandasTable(table)
    if isinstance(table, pa.Table | pa.RecordBatch):
        return ArrowTable(pa.table(table))
    if polars := sys.modules.get("polars"):  # whoever made a Polars frame has imported it
        if isinstance(table, polars.LazyFrame):
            table = _collect(table, options, polars)
        if isinstance(table, polars.DataFrame):
            return PolarsTable(table)
    if hasattr(table, "__arrow_c_stream__"):
        return StreamTable(table, label)
    raise BatchError(
        f"Cannot read {label}, which is of type {type(table).__name__}. Give a pandas, Polars or Arrow "
        "table, an Arrow stream, a mapping of partition keys to such tables, "
        "a pathlib.Path to a file, or a URL."
    )


def _collect(lazy: Any, options: ReadOptions, polars: Any) -> Any:
    """Run the query once, for the needed columns. With one missing, all are needed for the message."""
    names = list(map(fold, lazy.collect_schema().names()))
    if options.may_read is None or not set(map(fold, options.named)) <= set(names):
        return lazy.collect()
    wanted = set(map(fold, options.may_read))
    return lazy.select(polars.nth([n for n, name in enumerate(names) if name in wanted])).collect()
