"""The key and `keep` columns on their way through the store."""

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import pandas as pd
import pyarrow as pa

from perf_dagster.inputs import objects
from perf_dagster.inputs.columns import Column, decoded, without_nulls
from perf_dagster.inputs.nested import NestedDtype
from perf_dagster.records import BatchError

_METADATA_KEY = b"perf_dagster.columns"
# Decimal objects have no type but their digits, and tomorrow's may have more of them.
_ANY_DECIMAL = pa.decimal128(38, 18)


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the Arrow type does not say about a column."""

    dtype: str | None = None  # in pandas; of the categories, for a categorical
    categories: str | None = None
    ordered: bool = False
    tagged: bool = False  # each value is JSON text, because no one Arrow type holds them all
    blank: bool = False  # it has no values, so its type may be an accident
    scale: int | None = None  # of Decimal objects, before their type was widened


class ColumnType(NamedTuple):
    arrow: pa.DataType | None  # None where no type fits
    origin: Origin = Origin()
    all_null: bool = False


def origin_of(dtype: Any) -> Origin:
    if isinstance(dtype, pd.CategoricalDtype):
        categories = objects.dump(dtype.categories.tolist())
        return Origin(origin_of(dtype.categories.dtype).dtype, categories, bool(dtype.ordered))
    if isinstance(dtype, pd.ArrowDtype):
        return Origin("nested" if isinstance(dtype, NestedDtype) else "arrow")
    return Origin(f"string[{dtype.storage}]" if dtype.name == "string" else str(dtype))


class Carrier:
    """Gives the carried columns of every part of a source one schema."""

    def __init__(self, types: Mapping[str, Sequence[ColumnType]]) -> None:
        self._types = {name: _common_type(each) for name, each in types.items()}
        origins = {name: each.origin for name, each in self._types.items()}
        self.schema = pa.schema(
            [(name, each.arrow) for name, each in self._types.items()],
            metadata={_METADATA_KEY: msgspec.json.encode(origins)},
        )

    def table(self, columns: Mapping[str, Column]) -> pa.Table:
        return pa.table([self._array(name, columns[name]) for name in self._types], schema=self.schema)

    def _array(self, name: str, column: Column) -> Any:
        kind, origin, _ = self._types[name]
        try:
            if origin.tagged:
                values = map(objects.native, column if isinstance(column, list) else column.to_pylist())
                return pa.array([None if value is None else objects.dump(value) for value in values], kind)
            if isinstance(column, list):
                if not set(map(type, column)) <= objects.SIMPLE:
                    column = list(map(objects.native, column))
                return pa.array(
                    list(map(_as_datetime, column)) if pa.types.is_timestamp(kind) else column, kind
                )
            return pa.nulls(len(column), kind) if _all_null(column) else decoded(column).cast(kind)
        except (pa.ArrowException, TypeError, RecursionError) as error:
            raise BatchError(
                f"Column {name!r} cannot be carried into the result: {error}. "
                "Convert it to text or numbers, or leave it out of `keep`."
            ) from error


def _as_datetime(value: Any) -> Any:
    return dt.datetime.combine(value, dt.time()) if type(value) is dt.date else value


def _all_null(column: Any) -> bool:
    return bool(column.null_count == len(column))


def _common_type(types: Sequence[ColumnType]) -> ColumnType:
    # A part in which the column is all null says nothing about its type.
    filled = [each for each in types if not each.all_null and each.arrow != pa.null()]
    types = filled or types
    origins = {each.origin for each in types}
    origin = msgspec.structs.replace(origins.pop() if len(origins) == 1 else Origin(), blank=not filled)
    kind = unified([each.arrow for each in types])
    if kind is None:
        return ColumnType(pa.large_string(), msgspec.structs.replace(origin, tagged=True))
    if (
        origin.dtype == "object"
        and pa.types.is_decimal(kind)
        and max(kind.scale, kind.precision - kind.scale) <= 18
    ):
        return ColumnType(_ANY_DECIMAL, msgspec.structs.replace(origin, scale=kind.scale))
    return ColumnType(without_nulls(kind), origin)


def unified(kinds: Sequence[pa.DataType | None]) -> pa.DataType | None:
    """The type that holds the values of all of these, if there is one."""
    if any(kind is None for kind in kinds):
        return None
    try:
        schemas = [pa.schema([("column", kind)]) for kind in [pa.null(), *kinds]]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def origins_of(schema: pa.Schema) -> dict[str, Origin]:
    metadata = (schema.metadata or {}).get(_METADATA_KEY, b"{}")
    return msgspec.json.decode(metadata, type=dict[str, Origin])


def with_origins(table: pa.Table, origins: Mapping[str, Origin]) -> pa.Table:
    return table.replace_schema_metadata({_METADATA_KEY: msgspec.json.encode(origins)})


def carried_names(table: pa.Table) -> list[str]:
    """The columns of this table that came from the source."""
    return [name for name in origins_of(table.schema) if name in table.column_names]


def blank_names(schema: pa.Schema) -> list[str]:
    """The source's columns that are known to hold no value at all."""
    return [name for name, origin in origins_of(schema).items() if origin.blank]
