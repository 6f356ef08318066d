"""A stand-in for a batch's output model, made from the schema that its plan records."""

import operator
import warnings
from datetime import date, datetime
from functools import reduce
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from perf_dagster.results.columns import Schema
from perf_dagster.results.outputs import EmbeddingOutput, ModelOutput, Output, TextOutput
from perf_dagster.store.plans import PlanSummary

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool, "null": type(None)}
_FORMATS = {"date": date, "date-time": datetime}


def output_of(summary: PlanSummary, *, raw: bool) -> Output:
    if summary.embeds:
        return EmbeddingOutput()
    if raw or summary.output_schema is None:
        return TextOutput(summary.answer_column)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of field names, which the user's own model has too
        return ModelOutput(_annotation(summary.output_schema, summary.output_schema.get("$defs", {}), ()))


class _StandIn(BaseModel):
    model_config = ConfigDict(frozen=True, validate_default=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_aliases(cls, given: Any) -> Any:
        """The schema does not record aliases, and a field sent under one must not take its default."""
        names = {name for name, field in cls.model_fields.items() if not field.frozen}
        if isinstance(given, dict) and names - given.keys() and given.keys() - names:
            raise ValueError("the reply names its fields otherwise")
        return given


def _annotation(node: Schema, definitions: Schema, path: tuple[str, ...]) -> Any:
    if reference := node.get("$ref"):
        if reference in path:
            return Any
        return _annotation(definitions[reference.rpartition("/")[2]], definitions, (*path, reference))
    if branches := node.get("anyOf") or node.get("oneOf"):
        return reduce(operator.or_, (_annotation(branch, definitions, path) for branch in branches))
    if choices := node.get("enum") or ([node["const"]] if "const" in node else None):
        return Literal[tuple(choices)]
    if node.get("items"):
        container: Any = set if node.get("uniqueItems") else list
        return container[_annotation(node["items"], definitions, path)]
    if node.get("properties"):
        fields = {name: _field(node, name, definitions, path) for name in node["properties"]}
        return create_model("Answer", __base__=_StandIn, **fields)
    return _FORMATS.get(node.get("format", "")) or _SCALARS.get(node.get("type", ""), Any)


def _field(parent: Schema, name: str, definitions: Schema, path: tuple[str, ...]) -> Any:
    node = parent["properties"][name]
    annotation = _annotation(node, definitions, path)
    if node.get("readOnly"):  # computed by the user's code
        return annotation | None, Field(None, frozen=True)
    if name in parent.get("required", ()):
        return annotation, ...
    default = node.get("default")
    return (annotation | None if default is None else annotation), default
