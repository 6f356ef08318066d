"""From output fields written in YAML to the pydantic model that a user would have written."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Annotated, Any, Literal

import dagster as dg
from pydantic import BaseModel, Field, StrictInt, StrictStr, create_model

from perf_dagster.records import BatchError

ScalarName = Literal["string", "integer", "number", "boolean", "date", "datetime"]

_SCALARS = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "date": date,
    "datetime": datetime,
}
_SHAPES = ("type", "enum", "items", "fields")
# Each bound's name in pydantic, and what it applies to.
_BOUNDS = {
    "minimum": ("ge", ("integer", "number")),
    "maximum": ("le", ("integer", "number")),
    "min_length": ("min_length", ("string", "items")),
    "max_length": ("max_length", ("string", "items")),
    "pattern": ("pattern", ("string",)),
}


class OutputField(dg.Model):
    """Give one of type, enum, items and fields."""

    type: ScalarName | None = None
    enum: list[StrictStr | StrictInt] | None = Field(None, min_length=1, description="The allowed values.")
    items: ScalarName | OutputField | None = Field(None, description="Makes a list of these.")
    fields: dict[str, ScalarName | OutputField] | None = Field(None, description="Makes a nested object.")
    description: str | None = Field(None, description="Shown to the model.")
    optional: bool = Field(False, description="Allows null.")
    minimum: int | float | None = None
    maximum: int | float | None = None
    min_length: int | None = Field(None, description="Of a string or a list.")
    max_length: int | None = Field(None, description="Of a string or a list.")
    pattern: str | None = Field(None, description="A regular expression for a string.")


OutputFields = dict[str, ScalarName | OutputField]


def output_model(
    fields: Mapping[str, ScalarName | OutputField], description: str | None = None, path: str = "output"
) -> type[BaseModel]:
    if not isinstance(fields, Mapping) or not fields:
        raise BatchError(f"{path} must map one or more field names to their types.")
    definitions: dict[str, Any] = {}
    for name, written in fields.items():
        if name.startswith("_") or name == "model_config":
            raise BatchError(f"{path}.{name}: pydantic keeps this name for itself. Choose another.")
        field = _spelt_out(written)
        definitions[name] = (_annotation(field, f"{path}.{name}"), None if field.optional else ...)
    return create_model(path.title().replace(".", ""), __doc__=description, **definitions)


def _spelt_out(field: ScalarName | OutputField) -> OutputField:
    return OutputField.model_validate({"type": field}) if isinstance(field, str) else field


def _annotation(field: OutputField, path: str) -> Any:
    shapes = [shape for shape in _SHAPES if getattr(field, shape) is not None]
    if len(shapes) != 1:
        raise BatchError(f"{path} must have exactly one of {', '.join(_SHAPES)}, not {shapes or 'none'}.")
    plain: Any
    if field.enum is not None:
        plain = Literal[tuple(field.enum)]
    elif field.items is not None:
        plain = list.__class_getitem__(_annotation(_spelt_out(field.items), f"{path}.items"))
    elif field.fields is not None:
        plain = output_model(field.fields, path=path)
    else:
        plain = _SCALARS[str(field.type)]
    details = Field(description=field.description, **_bounds(field, field.type or shapes[0], path))
    return Annotated[plain | None if field.optional else plain, details]


def _bounds(field: OutputField, kind: str, path: str) -> dict[str, Any]:
    bounds = {}
    for name, (pydantic_name, kinds) in _BOUNDS.items():
        if (value := getattr(field, name)) is None:
            continue
        if kind not in kinds:
            raise BatchError(f"{path}: {name} goes with {' or '.join(kinds)}, not with {kind}.")
        bounds[pydantic_name] = value
    for low, high in (("ge", "le"), ("min_length", "max_length")):
        if low in bounds and high in bounds and bounds[low] > bounds[high]:
            raise BatchError(f"{path}: no answer can be from {bounds[low]} to {bounds[high]}.")
    return bounds
