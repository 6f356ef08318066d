"""What an output model's core schema says, and its JSON schema leaves out."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

type Node = Mapping[str, Any]

_FIELD_TYPES = ("model-field", "typed-dict-field", "dataclass-field")


class CoreSchema:
    def __init__(self, model: type[BaseModel]) -> None:
        self._nodes = list(_nodes(model.__pydantic_core_schema__))
        self._by_ref = {node["ref"]: node for node in self._nodes if "ref" in node}

    @property
    def models(self) -> list[type[BaseModel]]:
        """The output model and those inside it."""
        return [node["cls"] for node in self._nodes if node["type"] == "model"]

    @property
    def has_alias_paths(self) -> bool:
        return any(isinstance(field.get("validation_alias"), list) for _, field in self._fields())

    @property
    def has_untyped_serializers(self) -> bool:
        serializers = (node["serialization"] for node in self._nodes if "serialization" in node)
        return any("function" in found and "return_schema" not in found for found in serializers)

    @property
    def decimal_names(self) -> set[str]:
        """Each name under which a reply may give a Decimal, or a collection of them."""
        return {
            spelling
            for name, field in self._fields()
            if self._holds_decimal(field["schema"], ())
            for spelling in (name, *_texts(field.get("validation_alias")))
        }

    @property
    def null_fields(self) -> list[str]:
        """Those that can hold nothing but None, or a collection of it."""
        return [name for name, field in self._fields() if _is_only_null(field["schema"])]

    def _fields(self) -> Iterator[tuple[str, Node]]:
        for node in self._nodes:
            if node["type"] == "dataclass-field":
                yield node["name"], node
            elif isinstance(fields := node.get("fields"), dict):
                yield from fields.items()

    def _holds_decimal(self, schema: Node, refs: tuple[str, ...]) -> bool:
        for node in _nodes(schema, stop_at=_FIELD_TYPES):
            ref = node.get("schema_ref", "")
            if node["type"] == "decimal" or (
                ref in self._by_ref
                and ref not in refs
                and self._holds_decimal(self._by_ref[ref], (*refs, ref))
            ):
                return True
        return False


def _nodes(part: Any, stop_at: tuple[str, ...] = ()) -> Iterator[Node]:
    if isinstance(part, dict):
        if isinstance(part.get("type"), str):
            if part["type"] in stop_at:
                return
            yield part
            part = {key: child for key, child in part.items() if key not in ("default", "metadata")}
        part = list(part.values())
    if isinstance(part, list | tuple):
        for child in part:
            yield from _nodes(child, stop_at)


def _is_only_null(schema: Node) -> bool:
    inner = schema.get("schema") or schema.get("items_schema") or schema.get("values_schema")
    if isinstance(inner, Mapping):
        return _is_only_null(inner)
    return bool(schema["type"] == "none")


def _texts(alias: Any) -> Iterator[str]:
    if isinstance(alias, str):
        yield alias
    elif isinstance(alias, list):
        for step in alias:
            yield from _texts(step)
