"""The output schemas that each provider refuses, and the maker of instances for the rest."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

import msgspec

from perf_dagster.testing.apis.base import Body
from perf_dagster.testing.instances import Maker, Schema, compile_schema
from perf_dagster.testing.script import Rejected

type Rules = Callable[[Schema], Iterator[str]]  # yields what is wrong with a schema

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_OPENAI_REFUSES = {"allOf", "oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"}
_ANTHROPIC_REFUSES = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems", "oneOf"),
}


def openai_instance(kind: str, spec: Body) -> Maker | None:
    if kind == "text":
        return None
    if kind == "json_object":
        return _instance({"properties": {"answer": {"type": "string"}}}, None)
    if kind != "json_schema":
        raise Rejected(400, f"type: {kind!r} is not an output format")
    if not _NAME.fullmatch(spec["name"]):
        raise Rejected(400, f"name: a schema's name must match {_NAME.pattern}")
    return _instance(spec["schema"], _openai_strict if spec.get("strict") else None)


def anthropic_instance(schema: Schema) -> Maker:
    return _instance(schema, _anthropic)


def unchecked_instance(schema: Schema) -> Maker:
    return _instance(schema, None)


def _instance(schema: Schema, rules: Rules | None) -> Maker:
    return _compile(msgspec.json.encode(schema), rules)


@lru_cache(maxsize=256)
def _compile(encoded: bytes, rules: Rules | None) -> Maker:
    schema = msgspec.json.decode(encoded)
    try:
        if rules is not None and (fault := next(rules(schema), None)):
            raise Rejected(400, f"Invalid schema: {fault}.")
        maker = compile_schema(schema)
        maker(0, 0)
    except (KeyError, ValueError, ArithmeticError, RecursionError, re.error) as error:
        raise Rejected(400, f"Invalid schema: no value can be made for it ({error!r}).") from None
    return maker


def _nodes(schema: Schema, path: str = "#") -> Iterator[tuple[str, Schema]]:
    yield path, schema
    for keyword in ("properties", "$defs", "definitions"):
        for name, child in schema.get(keyword, {}).items():
            yield from _nodes(child, f"{path}/{keyword}/{name}")
    for keyword in ("anyOf", "allOf", "prefixItems"):
        for index, child in enumerate(schema.get(keyword, ())):
            yield from _nodes(child, f"{path}/{keyword}/{index}")
    if isinstance(schema.get("items"), dict):
        yield from _nodes(schema["items"], f"{path}/items")


def _shared_faults(path: str, node: Schema, refused: set[str]) -> Iterator[str]:
    for keyword in sorted(refused & node.keys()):
        yield f"at {path}, {keyword!r} is not supported"
    if node.get("type") == "object" and node.get("additionalProperties") is not False:
        yield f"at {path}, 'additionalProperties' must be false"


def _openai_strict(schema: Schema) -> Iterator[str]:
    if schema.get("type") != "object":
        yield "the root must be an object"
    for path, node in _nodes(schema):
        yield from _shared_faults(path, node, _OPENAI_REFUSES)
        if "$ref" in node and len(node) > 1:
            yield f"at {path}, '$ref' cannot have other keywords beside it"
        for name in sorted(node.get("properties", {}).keys() - set(node.get("required", ()))):
            yield f"at {path}, 'required' must list every property, and lacks {name!r}"


def _anthropic(schema: Schema) -> Iterator[str]:
    for path, node in _nodes(schema):
        yield from _shared_faults(path, node, _ANTHROPIC_REFUSES)
        if node.get("minItems", 0) > 1:
            yield f"at {path}, 'minItems' must be 0 or 1"
