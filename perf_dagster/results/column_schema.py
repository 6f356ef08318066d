"""The JSON schema of what an output model dumps, from which the columns are made.

Pydantic takes a serializer with no return annotation to keep its field's type. Such a serializer is
tried on an example, so that the column has its type before any reply is paid for.
"""

from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from perf_dagster.records import BatchError
from perf_dagster.results.columns import JSON_TYPES, Schema, column_of, resolved
from perf_dagster.results.core_schemas import CoreSchema

# The first of these that a type takes is its example.
_EXAMPLES: Sequence[Any] = (
    *("1.5", "1", "2024-01-23", "12:34", "P1D", "https://example.com", "a@example.com", "0" * 32),
    *({}, []),
)


def column_schema_of(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(by_alias=False, mode="serialization", schema_generator=_Generator)
    definitions = schema.get("$defs", {})
    has_fields = "properties" in resolved(schema, definitions)
    if has_fields and not CoreSchema(model).has_untyped_serializers:
        return schema
    dumped = _dumped_example(model)
    if not has_fields:  # a model_serializer that is declared to return a dict, say
        if not (isinstance(dumped, dict) and dumped):
            raise _no_columns(model)
        schema = model.model_json_schema(by_alias=False, mode="serialization", schema_generator=_OwnFields)
        definitions = schema.get("$defs", {})
    if not isinstance(dumped, dict):
        raise _no_columns(model)
    fitted = _fitted(schema, dumped, definitions)
    return {**fitted, "$defs": definitions} if definitions else dict(fitted)


def _no_columns(model: type[BaseModel]) -> BatchError:
    return BatchError(
        f"The model_serializer of output={model.__name__} does not show which columns the table has. "
        "Make it return a TypedDict, and annotate it so, or remove it."
    )


class _Generator(GenerateJsonSchema):
    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        factory: Any = schema.get("default_factory")
        return factory() if factory in (list, set, dict) else super().get_default_value(schema)

    def model_field_schema(self, schema: core_schema.ModelField) -> JsonSchemaValue:
        field = super().model_field_schema(schema)
        return {"anyOf": [field, {"type": "null"}]} if schema.get("serialization_exclude_if") else field


class _OwnFields(_Generator):
    """As if no model_serializer had a return annotation."""

    def ser_schema(self, schema: Any) -> JsonSchemaValue | None:
        is_of_model = "function" in schema and "is_field_serializer" not in schema
        return None if is_of_model else super().ser_schema(schema)


class _Unknown:
    """In a dumped example, a value whose serializer raised."""


def _dumped_example(model: type[BaseModel]) -> Any:
    example = _example(model, ())
    with suppress(Exception):  # the user's serializers may raise anything
        return example.model_dump(mode="json", by_alias=False, warnings=False)
    dumped = dict.fromkeys([*model.model_fields, *model.model_computed_fields], _Unknown)
    for name in list(dumped):
        with suppress(Exception):
            dumped[name] = example.model_dump(mode="json", by_alias=False, warnings=False, include={name})[
                name
            ]
    return {
        name: value
        for name, value in dumped.items()
        if not getattr(model.model_fields.get(name), "exclude", None)
    }


def _example(kind: Any, enclosing: tuple[type, ...]) -> Any:
    """A value of the type, made without the user's validators, or None."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Annotated, Union, UnionType):
        return _example(next(argument for argument in arguments if argument is not NoneType), enclosing)
    if origin is Literal:
        return arguments[0]
    if origin in (list, set, frozenset, tuple, Sequence):
        items = [
            item
            for member in arguments
            if member is not ... and (item := _example(member, enclosing)) is not None
        ]
        return items if origin is Sequence else origin(items)
    if origin is None and isinstance(kind, type):
        if kind in enclosing:
            return None
        if issubclass(kind, Enum):
            return next(iter(kind))
        if issubclass(kind, BaseModel):
            fields = kind.model_fields.items()
            example = kind.model_construct()
            example.__dict__.update({name: _example(f.annotation, (*enclosing, kind)) for name, f in fields})
            return example
    for candidate in _EXAMPLES:
        with suppress(Exception):
            return TypeAdapter(kind).validate_python(candidate)
    return None


def _fitted(declared: Schema, value: Any, definitions: Schema) -> Schema:
    """The declared schema, changed only where it cannot hold `value`."""
    if value is None or value is _Unknown:
        return declared
    node = resolved(declared, definitions)
    branches = [branch for branch in node.get("anyOf", ()) if branch.get("type") != "null"]
    if len(branches) == 1:
        fitted = {**node, "anyOf": [_fitted(branches[0], value, definitions), {"type": "null"}]}
    elif isinstance(value, dict) and (fields := node.get("properties")):
        properties = {
            name: _fitted(fields[name], item, definitions) if name in fields else _schema_of(item)
            for name, item in value.items()
        }
        # A serializer that adds no name leaves a field out for its value, not for good.
        left_out = {name: {**field, "default": None} for name, field in fields.items() if name not in value}
        is_renamed = bool(value.keys() - fields.keys())
        fitted = {**node, "properties": properties if is_renamed else {**fields, **left_out, **properties}}
    elif isinstance(value, list) and value and node.get("items") and "prefixItems" not in node:
        fitted = {**node, "items": _fitted(node["items"], value[0], definitions)}
    else:
        try:
            column_of(declared, definitions).cell(value)
        except ValueError, TypeError, AttributeError:
            return _schema_of(value)
        return declared
    return declared if fitted == node else fitted


def _schema_of(value: Any) -> Schema:
    if isinstance(value, list) and value:
        return {"type": "array", "items": _schema_of(value[0]), "default": None}
    kind = JSON_TYPES.get(type(value))
    return {"type": kind, "default": None} if kind and value is not None else {}
