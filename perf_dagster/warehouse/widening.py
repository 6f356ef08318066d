"""Which SQL types can hold which."""

import re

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


def holds(column: str, values: str) -> bool:
    """Whether a column of one type takes every value of the other unchanged."""
    column, values = column.lower(), values.lower()
    if (wide := _DECIMAL.fullmatch(column)) and (narrow := _DECIMAL.fullmatch(values)):
        digits, decimals = (int(wide[group]) - int(narrow[group]) for group in (1, 2))
        return digits >= decimals >= 0
    return column == values or any(
        column in line[line.index(values) :] for line in _WIDENINGS if values in line
    )
