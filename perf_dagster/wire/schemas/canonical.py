"""The schema as fingerprints hash it. Any change to the result makes users buy their answers again."""

import json
from collections.abc import Mapping
from typing import Any

from perf_dagster.wire.schemas.strict import Schema, Walk, unwrapped

_ONE_SCHEMA = ("items", "additionalProperties", "propertyNames", "contains", "not", "contentSchema")
_SCHEMA_LISTS = ("anyOf", "allOf", "prefixItems")
_UNORDERED = ("anyOf", "enum", "required", "type")
_DROPPED = ("$defs", "definitions", "$schema", "discriminator", "title")
_DECIMAL_PATTERN_START = "^(?!^[-+.]*$)"  # some versions of pydantic add it, and others do not


def canonical_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    """What the schema asks of the model, free of class names and of pydantic's habits.

    References are written out, and a recursive one says how many levels up it points. The order of
    fields is spelt out, so it counts even if keys are sorted. The order of a union or an enum does
    not count: Python's typing cache can change it with the order of imports.
    """
    return _canonical(Walk(schema), schema, (), 0)


def _canonical(walk: Walk, original: Mapping[str, Any], refs: tuple[str, ...], depth: int) -> Schema:
    walk.count(depth)
    node = unwrapped(original)
    while (ref := node.pop("$ref", None)) is not None:
        if ref in refs:
            node["$up"] = len(refs) - refs.index(ref)
        else:
            refs = (*refs, ref)
            node = {**unwrapped(walk.resolve(ref)), **node}

    def child(part: Any) -> Any:
        return _canonical(walk, part, refs, depth + 1) if isinstance(part, Mapping) else part

    _even_out(node)
    for keyword, value in node.items():
        if keyword in _ONE_SCHEMA:
            node[keyword] = child(value)
        elif keyword in _SCHEMA_LISTS:
            node[keyword] = [child(part) for part in value]
        elif keyword in ("properties", "patternProperties"):
            node[keyword] = {name: child(part) | _own_title(name, part) for name, part in value.items()}
        else:
            node[keyword] = _plain(value)
    for keyword in (*_UNORDERED, "default") if node.get("uniqueItems") else _UNORDERED:
        if isinstance(node.get(keyword), list):
            node[keyword] = sorted(node[keyword], key=lambda value: json.dumps(value, sort_keys=True))
    if "properties" in node:
        node["propertyOrder"] = list(node["properties"])
    return dict(sorted(node.items()))


def _even_out(node: Schema) -> None:
    """Gives one spelling to what versions of pydantic spell differently."""
    for keyword in _DROPPED:
        node.pop(keyword, None)
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "enum" in node:
        node.pop("type", None)
    if node.get("additionalProperties") in (True, {}):
        del node["additionalProperties"]
    if node.get("required") == []:
        del node["required"]
    if node.get("pattern", "").startswith(_DECIMAL_PATTERN_START):
        del node["pattern"]


def _own_title(name: str, field: Mapping[str, Any]) -> Schema:
    """A title that the user wrote is part of the prompt. A generated one only repeats the name."""
    title = field.get("title")
    if title is None or "properties" in field or _letters(title) == _letters(name):
        return {}
    return {"title": title}


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.upper().casefold()))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
