"""OpenAI's strict mode, which compatible servers take too."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from perf_dagster.wire.schemas.strict import (
    STRING_FORMATS,
    Schema,
    StrictSchema,
    Walk,
    move_to_description,
    nodes,
    refuse,
)

MAX_PROPERTIES = 5000
MAX_NESTING = 10
MAX_ENUM_VALUES = 1000
MAX_NAME_CHARS = 120_000

_SHAPE = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"}
_NOTES = {"title", "description", "default", "examples", "discriminator"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_BOUNDS |= {"minItems", "maxItems", "minLength", "maxLength", "pattern", "format"}
_LOOKAROUND = re.compile(r"\(\?<?[=!]")


def openai_schema(schema: Mapping[str, Any], *, fine_tuned: bool = False) -> Schema:
    keywords = _SHAPE | _NOTES if fine_tuned else _SHAPE | _NOTES | _BOUNDS
    finish = partial(_finish, keywords=keywords)
    return StrictSchema(schema, finish, allows_recursion=True, keeps_defaults=True).convert()


def _finish(node: Schema, keywords: set[str]) -> None:
    if "properties" in node:
        node["required"] = list(node["properties"])
    if node.get("default") is None:
        node.pop("default", None)
    unsupported = [
        keyword
        for keyword, value in node.items()
        if keyword not in keywords
        or (keyword == "format" and value not in STRING_FORMATS)
        or (keyword == "pattern" and _LOOKAROUND.search(value))
    ]
    move_to_description(node, unsupported)


def check_openai_limits(strict: Schema) -> None:
    parts = list(nodes(strict))
    names = [name for part in parts for name in part.get("properties", ())]
    values = [value for part in parts for value in part.get("enum", ())]
    constants = [part["const"] for part in parts if "const" in part]
    characters = sum(len(str(text)) for text in [*names, *values, *constants, *strict.get("$defs", ())])
    for size, limit, what in (
        (len(names), MAX_PROPERTIES, "fields"),
        (len(values), MAX_ENUM_VALUES, "enum values"),
        (characters, MAX_NAME_CHARS, "characters of names and values"),
    ):
        if size > limit:
            refuse((), f"has {size:,} {what}, and OpenAI takes {limit:,}. Ask for less in one batch.")
    _check_nesting(Walk(strict), strict, (), ("#",))


def _check_nesting(walk: Walk, node: Mapping[str, Any], path: tuple[str, ...], refs: tuple[str, ...]) -> None:
    walk.count(len(path))
    if len(path) > MAX_NESTING:
        refuse(path, f"is nested over {MAX_NESTING} levels deep, which OpenAI refuses. Flatten the model.")
    if "$ref" in node and node["$ref"] not in refs:
        _check_nesting(walk, walk.resolve(node["$ref"]), path, (*refs, node["$ref"]))
    for name, field in node.get("properties", {}).items():
        _check_nesting(walk, field, (*path, name), refs)
    for child in [node["items"]] if "items" in node else node.get("anyOf", ()):
        _check_nesting(walk, child, path, refs)
