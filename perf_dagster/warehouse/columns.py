"""Whether a table that exists can take the result without losing anything."""

import re
from collections.abc import Collection, Mapping

from perf_dagster.warehouse.connection import ColumnInfo

# Along each line, a type holds every value of the types before it.
_WIDENINGS = [
    ["tinyint", "smallint", "integer", "bigint", "hugeint", "numeric"],
    ["tinyint", "smallint", "integer", "double", "double precision"],
    ["real", "float", "double", "double precision"],
    ["timestamp_s", "timestamp_ms", "timestamp", "timestamp_ns"],
    ["uuid", "text", "varchar", "character varying"],
    ["jsonb", "json", "text", "varchar", "character varying"],
]
_DECIMAL = re.compile(r"decimal\((\d+),(\d+)\)")


def conflicts(
    existing: Mapping[str, ColumnInfo], types: Mapping[str, str], ours: Collection[str], *, replaces: bool
) -> list[str]:
    """`ours` are the columns that were last published. An upsert leaves any other alone."""
    found = []
    for name, column in existing.items():
        if name in types:
            if not _holds(column.type.lower(), types[name].lower()):
                found.append(f"{name!r} is {column.type} there, and would be given {types[name]}")
        elif not column.has_default and (replaces or name in ours):
            found.append(f"{name!r} is not in the result, so its values would be lost or go stale")
    return found


def _holds(column: str, values: str) -> bool:
    if (wide := _DECIMAL.fullmatch(column)) and (narrow := _DECIMAL.fullmatch(values)):
        digits, decimals = (int(wide[group]) - int(narrow[group]) for group in (1, 2))
        return digits >= decimals >= 0
    return column == values or any(
        column in line[line.index(values) :] for line in _WIDENINGS if values in line
    )
