"""What both providers ask of a schema: closed objects, typed fields, plain unions and bare references."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from perf_dagster.records import BatchError

MAX_SCHEMA_DEPTH = 64
MAX_SCHEMA_NODES = 100_000

type Schema = dict[str, Any]
STRING_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


class Walk:
    """Follows references, and stops on a schema that is too large once they are written out."""

    def __init__(self, root: Mapping[str, Any]) -> None:
        self.root = root
        self._nodes = 0

    def count(self, depth: int) -> None:
        self._nodes += 1
        if depth > MAX_SCHEMA_DEPTH or self._nodes > MAX_SCHEMA_NODES:
            raise BatchError(
                f"The output model is over {MAX_SCHEMA_DEPTH} levels deep or has over "
                f"{MAX_SCHEMA_NODES:,} parts. Ask for less in one batch."
            )

    def resolve(self, ref: str) -> Mapping[str, Any]:
        node: Any = self.root if ref.startswith("#") else None
        for step in ref.split("/")[1:]:
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, Mapping) else None
        if not isinstance(node, Mapping):
            raise BatchError(f"The output schema refers to {ref}, which it does not define.")
        return node


def unwrapped(node: Mapping[str, Any]) -> Schema:
    """A copy, without the allOf that older pydantic puts around a described reference."""
    node = dict(node)
    return {**node.pop("allOf")[0], **node} if len(node.get("allOf", ())) == 1 else node


def refuse(path: tuple[str, ...], problem: str) -> NoReturn:
    subject = f"The output field {'.'.join(path)!r}" if path else "The output model"
    raise BatchError(f"{subject} {problem}")


def move_to_description(node: Schema, keywords: list[str]) -> None:
    """The model can still read what the provider will not enforce; the answer is validated later."""
    if keywords:
        note = "{" + ", ".join(f"{keyword}: {node.pop(keyword)}" for keyword in keywords) + "}"
        node["description"] = f"{node['description']}\n\n{note}" if "description" in node else note


def nodes(node: Schema) -> Iterator[Schema]:
    """Every part of a converted schema, once."""
    yield node
    children = [*node.get("$defs", {}).values(), *node.get("properties", {}).values(), *node.get("anyOf", ())]
    for child in [*children, node["items"]] if "items" in node else children:
        yield from nodes(child)


class StrictSchema(Walk):
    """`finish` applies a provider's own rules to each converted part, in place."""

    def __init__(
        self,
        root: Mapping[str, Any],
        finish: Callable[[Schema], None],
        *,
        allows_recursion: bool,
        keeps_defaults: bool,
    ) -> None:
        super().__init__(root)
        self._finish = finish
        self._allows_recursion = allows_recursion
        self._keeps_defaults = keeps_defaults
        self._open_refs = ["#"]
        self._definitions: dict[str, Schema] = {}
        self._depth = 0

    def convert(self) -> Schema:
        root = unwrapped(self.root)
        definitions = root.pop("$defs", {})
        if "$ref" in root:  # a recursive model, or a RootModel of another
            root = {**self.resolve(root.pop("$ref")), **root}
        if root.get("type") != "object":
            refuse((), "must be an object with named fields. Put the list or value in a field of a model.")
        strict = self._convert(root, ())
        if definitions:
            strict["$defs"] = {name: self._definition(f"#/$defs/{name}", (name,)) for name in definitions}
        return strict

    def _convert(self, original: object, path: tuple[str, ...]) -> Schema:
        self._depth += 1
        self.count(self._depth)
        node = unwrapped(original) if isinstance(original, Mapping) else {}
        node = self._reference(node, path) if "$ref" in node else self._plain(node, path)
        self._depth -= 1
        return node

    def _reference(self, beside: Schema, path: tuple[str, ...]) -> Schema:
        ref = beside.pop("$ref")
        if beside.get("default") is None or not self._keeps_defaults:
            beside.pop("default", None)
        if ref in self._open_refs:
            if not self._allows_recursion:
                refuse(
                    path, "contains itself, which this provider refuses. Use a flat list, with parent ids."
                )
            if not beside:
                return {"$ref": ref}
            return self._plain({"anyOf": [{"$ref": ref}], **beside}, path)
        if not beside:
            self._definition(ref, path)
            return {"$ref": ref}
        return self._following(ref, beside, path)

    def _definition(self, ref: str, path: tuple[str, ...]) -> Schema:
        if ref not in self._definitions:
            self._definitions[ref] = self._following(ref, {}, path)
        return self._definitions[ref]

    def _following(self, ref: str, beside: Schema, path: tuple[str, ...]) -> Schema:
        self._open_refs.append(ref)
        node = self._convert({**self.resolve(ref), **beside}, path)
        self._open_refs.pop()
        return node

    def _plain(self, node: Schema, path: tuple[str, ...]) -> Schema:
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        if not node.keys() & {"type", "anyOf", "enum", "const"}:
            refuse(path, "has no single type (Any, or an untyped list). Give it one, such as str.")
        types = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
        if "object" in types:
            self._close_object(node, path)
        if "array" in types:
            self._type_items(node, path)
        if "anyOf" in node:
            node["anyOf"] = [self._convert(choice, path) for choice in node["anyOf"]]
        self._finish(node)
        return node

    def _close_object(self, node: Schema, path: tuple[str, ...]) -> None:
        if "properties" not in node or (not node["properties"] and node.get("additionalProperties")):
            refuse(
                path,
                "is a dict with free keys, which structured output would always leave empty. "
                "Use a model with named fields, or a list of models with a key and a value.",
            )
        fields = node["properties"].items()
        node["properties"] = {name: self._convert(field, (*path, name)) for name, field in fields}
        node["additionalProperties"] = False

    def _type_items(self, node: Schema, path: tuple[str, ...]) -> None:
        # Neither provider has tuples, so any of the member types is allowed in any place.
        if members := node.get("prefixItems"):
            distinct = [member for index, member in enumerate(members) if member not in members[:index]]
            node["items"] = distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
            move_to_description(node, ["prefixItems"])
        node["items"] = self._convert(node.get("items"), path)
