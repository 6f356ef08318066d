"""Gives each field of an output model one column type, whatever values the replies hold."""

import math
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from functools import partial
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

type Schema = Mapping[str, Any]

JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class Column(NamedTuple):
    type: pa.DataType
    # From a JSON value to one that Arrow is sure to take. It raises on any other: validators and
    # serializers can return what they like, and that must fail one row, not the table.
    convert: Callable[[Any], Any]
    nullable: bool = False
    is_label: bool = False  # its values come from a fixed set
    is_json: bool = False  # it holds each value as JSON text

    def cell(self, value: Any) -> Any:
        if value is not None:
            return self.convert(value)
        if not self.nullable:
            raise ValueError("is null, but not declared optional")
        return None


def columns_of(schema: Schema) -> dict[str, Column]:
    """The columns for a JSON schema of an object."""
    definitions = schema.get("$defs", {})
    return _fields(resolved(schema, definitions), definitions, (schema.get("$ref"),))


def resolved(node: Schema, definitions: Schema) -> Schema:
    while "$ref" in node:
        node = definitions[_name(node["$ref"])]
    return node


def cells_of(columns: Mapping[str, Column], document: Mapping[str, Any]) -> dict[str, Any]:
    cells = {}
    for name, column in columns.items():
        try:
            cells[name] = column.cell(document.get(name))
        except (ValueError, TypeError, OverflowError, AttributeError) as error:
            raise ValueError(f"{name}: {error}") from None
    return cells


def _fields(node: Schema, definitions: Schema, path: tuple[Any, ...]) -> dict[str, Column]:
    return {name: column_of(field, definitions, path) for name, field in node.get("properties", {}).items()}


def column_of(node: Schema, definitions: Schema, path: tuple[Any, ...] = ()) -> Column:
    column = _typed(node, definitions, path)
    # Pydantic does not validate defaults, so `count: int = None` can give a null.
    return column._replace(nullable=True) if node.get("default", ...) is None else column


def _typed(node: Schema, definitions: Schema, path: tuple[Any, ...]) -> Column:
    if "$ref" in node:
        if node["$ref"] in path:
            return _JSON_TEXT
        return column_of(definitions[_name(node["$ref"])], definitions, (*path, node["$ref"]))
    if choices := [node["const"]] if "const" in node else node.get("enum"):
        kinds = {JSON_TYPES.get(type(choice)) for choice in choices}
        return _union([{"type": kind} for kind in kinds], definitions, path)._replace(is_label=True)
    if branches := node.get("anyOf") or node.get("oneOf"):
        return _union(branches, definitions, path)
    match node.get("type"):
        case "string":
            return _FORMATS.get(node.get("format", ""), _TEXT)
        case "integer":
            return _INTEGER
        case "number":
            return _NUMBER
        case "boolean":
            return _BOOLEAN
        case "array" if node.get("items") and "prefixItems" not in node:
            item = column_of(node["items"], definitions, path)
            return Column(pa.list_(item.type), partial(_set if node.get("uniqueItems") else _list, item))
        case "object" if node.get("properties"):
            fields = _fields(node, definitions, path)
            kind = pa.struct({name: field.type for name, field in fields.items()})
            return Column(kind, partial(cells_of, fields))
    return _JSON_TEXT


def _union(branches: list[Schema], definitions: Schema, path: tuple[Any, ...]) -> Column:
    columns = [column_of(branch, definitions, path) for branch in branches if branch.get("type") != "null"]
    converters = {column.convert for column in columns}
    if converters == {_integer, _number}:
        merged = _NUMBER
    else:
        merged = columns[0] if len(converters) == 1 else _JSON_TEXT
    return merged._replace(
        nullable=len(columns) < len(branches) or any(column.nullable for column in (merged, *columns)),
        is_label=all(column.is_label for column in columns),
    )


def _name(reference: str) -> str:
    return reference.rpartition("/")[2]


def _of_type(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"is declared as {kind.__name__}, but holds {type(value).__name__}")
    return value


def _text(value: Any) -> Any:
    if not _of_type(str, value).isascii():
        value.encode()  # raises on half a character
    return value


def _integer(value: Any) -> int:
    if not -(2**63) <= _of_type(int, value) < 2**63:
        raise ValueError("is too large for a 64-bit column")
    return int(value)


def _number(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError("is not a finite number")
    return float(value)


def _instant(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _list(item: Column, values: Any) -> list[Any]:
    return [item.cell(value) for value in _of_type(list, values)]


def _set(item: Column, values: Any) -> list[Any]:
    # A set's own order changes from one process to the next.
    return sorted(_list(item, values), key=repr if item.nullable or pa.types.is_nested(item.type) else None)


_TEXT = Column(pa.string(), _text)
_INTEGER = Column(pa.int64(), _integer)
_NUMBER = Column(pa.float64(), _number)
_BOOLEAN = Column(pa.bool_(), partial(_of_type, bool), is_label=True)
_JSON_TEXT = Column(
    pa.string(), lambda value: msgspec.json.encode(value).decode(), nullable=True, is_json=True
)
_FORMATS = {
    "date": Column(pa.date32(), date.fromisoformat),
    "date-time": Column(pa.timestamp("us", "UTC"), _instant),
}
