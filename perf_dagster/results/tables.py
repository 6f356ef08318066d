"""The shape of the result table and the failures table."""

from collections import Counter
from collections.abc import Iterable, Sequence

import pandas as pd
import pyarrow as pa

from perf_dagster.inputs import to_frame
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
