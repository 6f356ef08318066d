"""The guard on columns: a database IO manager empties a table, then inserts by position and casts."""

from collections.abc import Collection
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from perf_dagster.engine.errors import GuardError
from perf_dagster.inputs import blank_names
from perf_dagster.results.tables import Schemas
from perf_dagster.store.state import State

type _Column = list[str | None]  # a name and a type. Format 1 recorded no types


def check_columns(state: State, schemas: Schemas, fixed: Collection[str], accept: bool = False) -> None:
    """`fixed` names the tables that a database holds."""
    for table in fixed:
        if accept:
            remember_columns(state, table, getattr(schemas, table), fixed)
        last = state.get(f"{table}_columns")
        if last and (changes := _changes(last["columns"], _columns(getattr(schemas, table), last))):
            raise GuardError(
                f"The {table} table's columns would change: {'; '.join(changes)}. A database IO manager "
                "deletes the old rows and inserts by position, so that could empty or scramble the table. "
                "Drop or alter the table, then run with accept_new_columns: true."
            )
        if not (last and last.get("in_database")):
            _check_first_write(state, table, getattr(schemas, table))


def _check_first_write(state: State, table: str, schema: pa.Schema) -> None:
    """An IO manager does not say which database it writes to, so it may be another deployment's."""
    others = [each for each in state.in_other_deployments(f"{table}_columns") if each.get("in_database")]
    changes = [_changes(each["columns"], _columns(schema, each)) for each in others]
    if changes and all(changes):
        fewest = min(changes, key=len)
        raise GuardError(
            f"The {table} table's columns differ from those that another Dagster deployment gave its "
            f"database: {'; '.join(fewest)}. A database IO manager deletes the old rows and "
            "inserts by position, so that could empty or scramble the table. If both deployments write to "
            "one table, drop or alter it first. To go on, run with accept_new_columns: true."
        )


def remember_columns(state: State, table: str, schema: pa.Schema, fixed: Collection[str]) -> None:
    """A table that is written to files for a while leaves the database's as it was."""
    last, in_database = state.get(f"{table}_columns"), table in fixed
    now = {"columns": _columns(schema, last), "in_database": in_database}
    if now != last and (in_database or not (last and last.get("in_database"))):
        state.set(f"{table}_columns", now)


def _columns(schema: pa.Schema, last: Any) -> list[_Column]:
    """A source's column with no values fits whatever type it last had."""
    before, blank = dict(last["columns"]) if last else {}, blank_names(schema)
    return [
        [field.name, (field.name in blank and before.get(field.name)) or _spelt(field.type)]
        for field in schema
    ]


def _spelt(kind: pa.DataType) -> str:
    """One spelling for the Arrow types that a database stores alike."""
    if pa.types.is_dictionary(kind):
        return _spelt(kind.value_type)
    if pa.types.is_struct(kind):
        return f"struct<{', '.join(f'{field.name}: {_spelt(field.type)}' for field in kind)}>"
    if pa.types.is_map(kind):
        return f"map<{_spelt(kind.key_type)}, {_spelt(kind.item_type)}>"
    if hasattr(kind, "value_field"):
        return f"list<{_spelt(kind.value_type)}>"
    if pa.types.is_timestamp(kind):  # pandas 3 chooses the unit by the values
        return "timestamp with zone" if kind.tz else "timestamp"
    return str(kind).removeprefix("large_").removesuffix("_view")


def _changes(before: list[_Column], now: list[_Column]) -> list[str]:
    old, new = ({column[0]: column[1] for column in columns} for columns in (before, now))
    changes = [f"{name!r} is gone" for name in old if name not in new]
    changes += [f"{name!r} is new" for name in new if name not in old]
    if not changes and any(a != b for a, b in zip_longest(old, new)):
        changes.append(f"the order goes from {list(old)} to {list(new)}")
    retyped = (name for name in new if old.get(name) not in (None, new[name]))
    return changes + [f"{name!r} goes from {old[name]} to {new[name]}" for name in retyped]
