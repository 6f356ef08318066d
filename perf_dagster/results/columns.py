"""Gives each field of an output model one column type, whatever values the replies hold."""

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

Schema = Mapping[str, Any]


class Column(NamedTuple):
    type: pa.DataType
    convert: Callable[[Any], Any] | None = None  # from the JSON value, if Arrow cannot take that as it is
    nullable: bool = False

    def cell(self, value: Any) -> Any:
        return value if value is None or self.convert is None else self.convert(value)


def columns_of(schema: Schema) -> dict[str, Column]:
    """The columns for a JSON schema of an object."""
    definitions = schema.get("$defs", {})
    root = definitions[_name(schema["$ref"])] if "$ref" in schema else schema
    return _fields(root, definitions, (schema.get("$ref"),))


def _fields(node: Schema, definitions: Schema, path: tuple[Any, ...]) -> dict[str, Column]:
    return {name: _column(field, definitions, path) for name, field in node.get("properties", {}).items()}


def _column(node: Schema, definitions: Schema, path: tuple[Any, ...]) -> Column:
    column = _typed(node, definitions, path)
    # Pydantic does not validate defaults, so `count: int = None` can give a null.
    return column._replace(nullable=True) if node.get("default", ...) is None else column


def _typed(node: Schema, definitions: Schema, path: tuple[Any, ...]) -> Column:
    if "$ref" in node:
        if node["$ref"] in path:
            return _JSON_TEXT
        return _column(definitions[_name(node["$ref"])], definitions, (*path, node["$ref"]))
    if branches := node.get("anyOf") or node.get("oneOf"):
        present = [branch for branch in branches if branch.get("type") != "null"]
        merged = _merge([_column(branch, definitions, path) for branch in present])
        return merged._replace(nullable=merged.nullable or len(present) < len(branches))
    match node.get("type"):
        case "string":
            return _FORMATS.get(node.get("format", ""), _TEXT)
        case "integer":
            return Column(pa.int64(), _int64)
        case "number":
            return Column(pa.float64(), float)
        case "boolean":
            return Column(pa.bool_())
        case "array" if node.get("items"):
            item = _column(node["items"], definitions, path)
            return Column(pa.list_(item.type), lambda values: [item.cell(value) for value in values])
        case "object" if node.get("properties"):
            fields = _fields(node, definitions, path)
            return Column(
                pa.struct({name: field.type for name, field in fields.items()}),
                lambda value: {name: field.cell(value.get(name)) for name, field in fields.items()},
            )
        case None if all(isinstance(choice, str | None) for choice in node.get("enum", [0])):
            return _TEXT._replace(nullable=True)
    return _JSON_TEXT


def _merge(branches: list[Column]) -> Column:
    types = {branch.type for branch in branches}
    if types == {pa.int64(), pa.float64()}:
        return Column(pa.float64(), float)
    return branches[0] if len(branches) == 1 or all(b == branches[0] for b in branches) else _JSON_TEXT


def _name(reference: str) -> str:
    return reference.rpartition("/")[2]


def _int64(value: int) -> int:
    if not -(2**63) <= value < 2**63:
        raise ValueError("a whole number is too large for a 64-bit column")
    return value


def _instant(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


_TEXT = Column(pa.string())
_JSON_TEXT = Column(pa.string(), lambda value: msgspec.json.encode(value).decode(), nullable=True)
_FORMATS = {
    "date": Column(pa.date32(), date.fromisoformat),
    "date-time": Column(pa.timestamp("us", "UTC"), _instant),
}
