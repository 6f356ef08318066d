"""Reads a reply by a plan's stored column schema, where the output model's own code is not at hand."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError

from perf_dagster.results.choices import only_spelling
from perf_dagster.results.columns import Schema, resolved

# As lenient as a model is: "3" is a whole number, and so is 3.0.
_SCALARS: dict[str, Callable[[Any], Any]] = {
    "integer": TypeAdapter(int).validate_python,
    "number": TypeAdapter(float).validate_python,
    "boolean": TypeAdapter(bool).validate_python,
}
_MOMENTS: dict[str, TypeAdapter[Any]] = {"date": TypeAdapter(date), "date-time": TypeAdapter(datetime)}
_EXACT_TYPES = {"string": str, "integer": int, "number": Decimal, "boolean": bool, "null": type(None)}


def without_computed_values(node: Any) -> Any:
    """The schema, with null allowed in the fields that only the model's code can fill."""
    if isinstance(node, list):
        return [without_computed_values(child) for child in node]
    if not isinstance(node, dict):
        return node
    copy = {name: without_computed_values(child) for name, child in node.items()}
    return copy | {"default": None} if node.get("readOnly") is True else copy


class SchemaReader:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._definitions = schema.get("$defs", {})

    def read(self, _text: str, document: Any) -> Any:
        """What a model with no validators would dump. Raises ValueError on a reply that does not fit."""
        return self._value(self._schema, document)

    def _value(self, node: Schema, value: Any) -> Any:
        node = resolved(node, self._definitions)
        if branches := node.get("anyOf") or node.get("oneOf"):
            return self._first_fit(branches, value)
        if choices := [node["const"]] if "const" in node else node.get("enum"):
            return _choice(choices, float(value) if isinstance(value, Decimal) else value)
        match node.get("type"), value:
            case "object", dict() if "properties" in node:
                return self._object(node, value)
            case "array", list():
                members = [*node.get("prefixItems", ()), *[node.get("items", {})] * len(value)]
                items = [self._value(member, item) for member, item in zip(members, value, strict=False)]
                return (
                    list({repr(item): item for item in items}.values()) if node.get("uniqueItems") else items
                )
            case "string", _ if adapter := _MOMENTS.get(node.get("format", "")):
                return adapter.dump_python(adapter.validate_python(value), mode="json")
            case "string", str() | int() | Decimal() if not isinstance(value, bool):
                return str(value)
            case kind, _ if kind in _SCALARS:
                return _within_bounds(node, _SCALARS[kind](value))
            case (None, _) | ("null", None) | ("object", dict()):
                return _with_floats(value)
        raise ValueError(f"should be of type {node['type']}")

    def _first_fit(self, branches: list[Schema], value: Any) -> Any:
        """A branch of the value's own type comes first."""
        for branch in sorted(branches, key=lambda b: _EXACT_TYPES.get(b.get("type", "")) is not type(value)):
            with suppress(ValueError):
                return self._value(branch, value)
        raise ValueError("fits none of its types")

    def _object(self, node: Schema, given: dict[str, Any]) -> dict[str, Any]:
        fields = {name: field for name, field in node["properties"].items() if not field.get("readOnly")}
        # The schema does not record aliases, and a field sent under one must not take its default.
        if fields.keys() - given.keys() and given.keys() - fields.keys():
            raise ValueError("the reply names its fields otherwise")
        return {name: self._field(name, field, given) for name, field in fields.items()}

    def _field(self, name: str, field: Schema, given: dict[str, Any]) -> Any:
        if name not in given and "default" in field:
            return field["default"]
        try:
            return self._value(field, given.get(name))
        except ValueError as error:
            why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            raise ValueError(f"{name}: {why if name in given else 'is missing'}") from None


def _choice(choices: list[Any], value: Any) -> Any:
    if value in choices:
        return choices[choices.index(value)]
    if isinstance(value, str) and (spelling := only_spelling(value, choices)):
        return spelling
    raise ValueError("is not one of its choices")


def _within_bounds(node: Schema, value: Any) -> Any:
    if not node.get("minimum", value) <= value <= node.get("maximum", value):
        raise ValueError("is out of its range")
    return value


def _with_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_floats(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_floats(item) for item in value]
    return float(value) if isinstance(value, Decimal) else value
