"""Anthropic's structured output, which enforces a schema's shape but not its bounds."""

from collections.abc import Mapping
from typing import Any

from perf_dagster.wire.schemas.strict import (
    STRING_FORMATS,
    Schema,
    StrictSchema,
    move_to_description,
    nodes,
    refuse,
)

MAX_OPTIONAL_FIELDS = 24
MAX_UNION_FIELDS = 16

_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"}
_KEYWORDS |= {"title", "description"}
_KEYWORD_VALUES = {"format": (*STRING_FORMATS, "uri"), "minItems": (0, 1)}


def anthropic_schema(schema: Mapping[str, Any]) -> Schema:
    strict = StrictSchema(schema, _finish, allows_recursion=False, keeps_defaults=False).convert()
    objects = [node for node in nodes(strict) if "properties" in node]
    unions = [
        name
        for node in objects
        for name, field in node["properties"].items()
        if "anyOf" in field or isinstance(field.get("type"), list)
    ]
    if len(unions) > MAX_UNION_FIELDS:
        refuse(
            (),
            f"has {len(unions)} fields that are unions or may be None ({', '.join(unions)}), "
            f"and Anthropic takes {MAX_UNION_FIELDS}. Give some of them one type.",
        )
    if sum(len(node["properties"]) - len(node.get("required", ())) for node in objects) > MAX_OPTIONAL_FIELDS:
        for node in objects:  # an answer that fills them all in is still valid
            node["required"] = list(node["properties"])
    return strict


def _finish(node: Schema) -> None:
    if "enum" in node or "const" in node:
        node.pop("type", None)
    unsupported = [
        keyword
        for keyword, value in node.items()
        if keyword not in _KEYWORDS and value not in _KEYWORD_VALUES.get(keyword, ())
    ]
    # The SDK's order, so that the two send the same text.
    move_to_description(node, sorted(unsupported, key=lambda keyword: keyword in _KEYWORD_VALUES))
