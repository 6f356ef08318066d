"""What a user may give as a source, as a list of tables."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from perf_dagster.inputs.files import matching_files, read_file
from perf_dagster.inputs.names import fold
from perf_dagster.inputs.tables import ArrowTable, PandasTable, PolarsTable, StreamTable, Table
from perf_dagster.records import BatchError


class Part(NamedTuple):
    label: str  # how a message names it
    table: Table


def open_source(source: object, named: Sequence[str], *, all_columns: bool) -> list[Part]:
    """The parts that have rows, or else one that has columns. `named` are those that the batch names."""
    needed = None if all_columns else named
    if isinstance(source, os.PathLike):
        parts = [Part(str(path), read_file(path, named)) for path in matching_files(source)]
    elif isinstance(source, Mapping):
        labelled = {f"partition {key!r}": source[key] for key in sorted(source, key=str)}
        parts = [Part(label, _open_table(table, label, needed)) for label, table in labelled.items()]
    else:
        parts = [Part("the source", _open_table(source, "the source", needed))]
    if filled := [part for part in parts if not part.table.is_empty]:
        return filled
    if with_columns := [part for part in parts if part.table.names]:
        return with_columns[:1]
    raise BatchError(
        "The source is empty: it has no rows and no columns. Check the asset or file that feeds it."
    )


def _open_table(table: Any, label: str, needed: Sequence[str] | None) -> Table:
    if isinstance(table, pd.DataFrame):
        return PandasTable(table)
    if isinstance(table, pa.Table | pa.RecordBatch):
        return ArrowTable(pa.table(table))
    if polars := sys.modules.get("polars"):  # whoever made a Polars frame has imported it
        if isinstance(table, polars.LazyFrame):
            table = _collect(table, needed, polars)
        if isinstance(table, polars.DataFrame):
            return PolarsTable(table)
    if hasattr(table, "__arrow_c_stream__"):
        return StreamTable(table, label)
    raise BatchError(
        f"Cannot read {label}, which is of type {type(table).__name__}. Give a pandas, Polars or Arrow "
        "table, an Arrow stream, a mapping of partition keys to such tables, or a pathlib.Path to a file."
    )


def _collect(lazy: Any, needed: Sequence[str] | None, polars: Any) -> Any:
    """Run the query once, for the needed columns. With one missing, a row is enough for the message."""
    if needed is None:
        return lazy.collect()
    names = lazy.collect_schema().names()
    wanted = set(map(fold, needed))
    if not wanted <= set(map(fold, names)):
        return lazy.head(1).collect()
    return lazy.select(polars.nth([n for n, name in enumerate(names) if fold(name) in wanted])).collect()
