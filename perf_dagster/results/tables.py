"""The shape of the result table and the failures table, as DataFrames and as Parquet."""

import os
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa

from perf_dagster.inputs import to_frame
from perf_dagster.records import BatchError
from perf_dagster.results.outputs import Output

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
    ours = ours.sort_by(POSITION.name)
    table = carried.take(ours[POSITION.name].to_numpy() - first_position)
    for field in list(ours.schema)[1:]:
        table = table.append_column(field, ours[field.name])
    return table


def as_frame(chunks: Iterable[pa.Table], source_columns: int) -> pd.DataFrame:
    """The first `source_columns` get the source's own dtypes back; ours never depend on the values."""
    table = pa.concat_tables(chunks)
    frame = to_frame(table.select(range(source_columns)))
    for field in list(table.schema)[source_columns:]:
        column = table[field.name].to_pandas(types_mapper={field.type: _dtype(field)}.get)
        frame[field.name] = column.array
    return frame


def _dtype(field: pa.Field) -> object:
    if field.type == pa.string():
        return pd.StringDtype("pyarrow")
    if pa.types.is_timestamp(field.type):
        return None
    nullable = {pa.int64(): pd.Int64Dtype(), pa.float64(): pd.Float64Dtype(), pa.bool_(): pd.BooleanDtype()}
    if field.type in nullable:
        return nullable[field.type] if field.nullable else None
    return pd.ArrowDtype(field.type)


def write_parquet(chunks: Iterable[pa.Table], path: Path) -> None:
    """Readers see the old file or the whole new one, never a part."""
    import pyarrow.parquet as pq

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    chunks = iter(chunks)
    first = next(chunks)
    try:
        with partial.open("wb") as file:
            with pq.ParquetWriter(file, first.schema) as writer:
                for chunk in chain([first], chunks):
                    writer.write_table(chunk)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
