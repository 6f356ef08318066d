"""Writes a table to a Parquet file, a chunk at a time."""

import json
from collections.abc import Callable, Iterable
from itertools import chain

import pandas as pd
import pyarrow as pa

from perf_dagster.inputs import Location, for_parquet
from perf_dagster.results.destination import replacing
from perf_dagster.results.tables import as_frame


def write_parquet(
    chunks: Iterable[pa.Table], path: Location, fence: Callable[[], None] = lambda: None
) -> None:
    """Readers see the old file or the whole new one. `fence` may raise to leave the old one."""
    import pyarrow.parquet as pq

    chunks = iter(chunks)
    first = next(chunks)
    schema = for_parquet(first).schema.with_metadata({"pandas": _pandas_metadata(first)})
    # Trying a dictionary on the numbers of embeddings would take two thirds of the time.
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
    with replacing(path, fence) as file, pq.ParquetWriter(file, schema, use_dictionary=flat) as writer:
        for chunk in chain([first], chunks):
            writer.write_table(for_parquet(chunk))


def _pandas_metadata(table: pa.Table) -> str:
    """What makes `pd.read_parquet` give the dtypes that `as_frame` does."""
    blank = as_frame([table.slice(0, 0)])
    metadata = pa.Schema.from_pandas(blank, preserve_index=False).pandas_metadata
    for column in metadata["columns"]:
        try:
            pd.api.types.pandas_dtype(column["numpy_type"])
        except TypeError, NotImplementedError:  # pandas cannot read the name of every dtype that it has
            column["numpy_type"] = "object"
    return json.dumps(metadata)
