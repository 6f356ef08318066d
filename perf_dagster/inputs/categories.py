"""A carried categorical column lists all its categories in the table's metadata, used or not."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from perf_dagster.inputs import objects, to_frame
from perf_dagster.inputs.carried import origins_of, with_origins


def categories_of(table: pa.Table) -> dict[str, list[Any]]:
    origins = origins_of(table.schema).items()
    return {name: objects.load(origin.categories) for name, origin in origins if origin.categories}


def used_categories(table: pa.Table) -> dict[str, set[int]]:
    """For each categorical column, the indexes of the categories that these rows have."""
    frame = to_frame(table.select(list(categories_of(table))))
    return {name: set(frame[name].cat.codes.unique().tolist()) - {-1} for name in map(str, frame.columns)}


def with_categories(table: pa.Table, used: Mapping[str, set[int]]) -> pa.Table:
    """The table, listing only the categories at these indexes."""
    origins, listed = origins_of(table.schema), categories_of(table)
    for name, categories in listed.items():
        kept = [categories[index] for index in sorted(used[name])]
        origins[name] = replace(origins[name], categories=objects.dump(kept))
    return with_origins(table, origins) if listed else table
