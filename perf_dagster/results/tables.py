"""The shape of the result table and the failures table."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from perf_dagster.inputs import carried_names, to_frame
from perf_dagster.records import BatchError
from perf_dagster.results.frames import to_series
from perf_dagster.results.vectors import take_rows

POSITION = pa.field("_position", pa.int64(), nullable=False)
USAGE_FIELDS = [
    pa.field("_model", pa.string(), nullable=False),
    pa.field("_input_tokens", pa.int64()),
    pa.field("_output_tokens", pa.int64()),
    pa.field("_cost_usd", pa.float64()),
]
DEFINITION = pa.field("_definition", pa.string(), nullable=False)
FAILURE_SCHEMA = pa.schema(
    [
        POSITION,
        pa.field("outcome", pa.string(), nullable=False),
        pa.field("cause", pa.string(), nullable=False),
        pa.field("message", pa.string(), nullable=False),
        pa.field("attempts", pa.int64(), nullable=False),
        pa.field("raw_reply", pa.string()),
    ]
)


class Schemas(NamedTuple):
    """Of the two tables, as they are written."""

    result: pa.Schema
    failures: pa.Schema


def table_schemas(
    carried: pa.Schema, key_columns: Sequence[str], answers: pa.Schema, last: Sequence[pa.Field]
) -> Schemas:
    """Raises if either table would have one name twice."""
    result = [*carried, *answers, *last]
    failures = [*map(carried.field, key_columns), *FAILURE_SCHEMA, *last]
    for table, columns in (("result", result), ("failures", failures)):
        # Databases do not tell names apart by case.
        names = [column.name for column in columns]
        counts = Counter(name.casefold() for name in names)
        if clashes := [name for name in dict.fromkeys(names) if counts[name.casefold()] > 1]:
            raise BatchError(
                f"The {table} table would have two columns named {', '.join(map(repr, clashes))}. "
                "Rename the source column or the output field, leave the column out of `keep`, "
                "or name a text answer's column with `answer_column`."
            )
        columns.remove(POSITION)
    return Schemas(pa.schema(result, carried.metadata), pa.schema(failures, carried.metadata))


def beside(carried: pa.Table, first_position: int, ours: pa.Table) -> pa.Table:
    """Put our columns beside the source's, for the rows that `ours` has, in source order."""
    ours = take_rows(ours, ours[POSITION.name].to_numpy().argsort())
    table = carried.take(ours[POSITION.name].to_numpy() - first_position)
    for field in list(ours.schema)[1:]:
        table = table.append_column(field, ours[field.name])
    return table


def as_frame(chunks: Iterable[pa.Table], *, for_database: bool = False) -> pd.DataFrame:
    """The source's columns get their own dtypes back; ours never depend on the values."""
    table = pa.concat_tables(chunks)
    source_columns = len(carried_names(table))
    ours = {field.name: to_series(table[field.name], field) for field in list(table.schema)[source_columns:]}
    carried = to_frame(table.select(range(source_columns)), for_database=for_database)
    return pd.DataFrame({**carried, **ours}, copy=False)
