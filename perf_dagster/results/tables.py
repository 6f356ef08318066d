"""The shape of the result table and the failures table, as DataFrames and as Parquet."""

import json
import os
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa

from perf_dagster.inputs import carried_names, for_parquet, to_frame
from perf_dagster.records import BatchError
from perf_dagster.results.frames import to_series
from perf_dagster.results.outputs import Output
from perf_dagster.results.vectors import take_rows

POSITION = pa.field("_position", pa.int64(), nullable=False)
USAGE_FIELDS = [
    pa.field("_model", pa.string(), nullable=False),
    pa.field("_input_tokens", pa.int64()),
    pa.field("_output_tokens", pa.int64()),
    pa.field("_cost_usd", pa.float64()),
]
FAILURE_FIELDS = [
    pa.field("outcome", pa.string(), nullable=False),
    pa.field("cause", pa.string(), nullable=False),
    pa.field("message", pa.string(), nullable=False),
    pa.field("attempts", pa.int64(), nullable=False),
    pa.field("raw_reply", pa.string()),
]


def result_columns(
    key_columns: Sequence[str], carried: Sequence[str], output: Output, partition_column: str | None
) -> list[str]:
    """The result's column names. Raises if either table would have one name twice."""
    last = [partition_column] if partition_column else []
    results = [*carried, *(field.name for field in (*output.fields, *USAGE_FIELDS)), *last]
    failures = [*key_columns, *(field.name for field in FAILURE_FIELDS), *last]
    for table, names in (("result", [*results, POSITION.name]), ("failures", failures)):
        # Databases do not tell names apart by case.
        counts = Counter(name.casefold() for name in names)
        if clashes := [name for name in dict.fromkeys(names) if counts[name.casefold()] > 1]:
            raise BatchError(
                f"The {table} table would have two columns named {', '.join(map(repr, clashes))}. "
                "Rename the source column or the output field, or leave the column out of `keep`."
            )
    return results


def beside(carried: pa.Table, first_position: int, ours: pa.Table) -> pa.Table:
    """Put our columns beside the source's, for the rows that `ours` has, in source order."""
    ours = take_rows(ours, ours[POSITION.name].to_numpy().argsort())
    table = carried.take(ours[POSITION.name].to_numpy() - first_position)
    for field in list(ours.schema)[1:]:
        table = table.append_column(field, ours[field.name])
    return table


def as_frame(chunks: Iterable[pa.Table], source_columns: int) -> pd.DataFrame:
    """The first `source_columns` get the source's own dtypes back; ours never depend on the values."""
    table = pa.concat_tables(chunks)
    ours = {field.name: to_series(table[field.name], field) for field in list(table.schema)[source_columns:]}
    return pd.DataFrame({**to_frame(table.select(range(source_columns))), **ours}, copy=False)


def write_parquet(chunks: Iterable[pa.Table], path: Path) -> None:
    """Readers see the old file or the whole new one, never a part."""
    import pyarrow.parquet as pq

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    chunks = iter(chunks)
    first = next(chunks)
    schema = for_parquet(first).schema.with_metadata({"pandas": _pandas_metadata(first)})
    try:
        with partial.open("wb") as file:
            with pq.ParquetWriter(file, schema) as writer:
                for chunk in chain([first], chunks):
                    writer.write_table(for_parquet(chunk))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _pandas_metadata(table: pa.Table) -> str:
    """What makes `pd.read_parquet` give the dtypes that `as_frame` does."""
    blank = as_frame([table.slice(0, 0)], len(carried_names(table)))
    metadata = pa.Schema.from_pandas(blank, preserve_index=False).pandas_metadata
    for column in metadata["columns"]:
        try:
            pd.api.types.pandas_dtype(column["numpy_type"])
        except (TypeError, NotImplementedError):  # pandas cannot read the name of every dtype that it has
            column["numpy_type"] = "object"
    return json.dumps(metadata)
