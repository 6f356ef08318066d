"""Guesses a reply's length from its schema: a low, a likely and a high number of tokens."""

from typing import Any

import numpy as np
import numpy.typing as npt

from perf_dagster.results.columns import Schema

FREE_TEXT = np.array([1.0, 60, 600])  # a reply with no schema
TEXT_FIELD = np.array([1.0, 12, 80])
SHORT_VALUE = np.array([1.0, 2, 10])
ITEMS = np.array([0.0, 3, 10])
PER_CHARACTER = np.array([1 / 6, 1 / 4, 1 / 2])
PUNCTUATION = np.array([1.0, 2, 5])  # around a field, with its indentation if the model writes any
MAX_DEPTH = 6


def reply_tokens(schema: Schema | None) -> npt.NDArray[np.float64]:
    return FREE_TEXT if schema is None else _tokens(schema, schema.get("$defs", {}), 0)


def _tokens(node: Any, definitions: Schema, depth: int) -> Any:
    if depth > MAX_DEPTH or not isinstance(node, dict):
        return TEXT_FIELD

    def inner(child: Any) -> Any:
        return _tokens(child, definitions, depth + 1)

    if "$ref" in node:
        return inner(definitions.get(node["$ref"].rpartition("/")[2]))
    if choices := node.get("enum"):
        return _spread([len(str(choice)) * PER_CHARACTER for choice in choices])
    if branches := node.get("anyOf") or node.get("oneOf"):
        return _spread([inner(branch) for branch in branches])
    if fields := node.get("properties"):
        return sum(len(name) * PER_CHARACTER + PUNCTUATION + inner(field) for name, field in fields.items())
    if node.get("type") == "array":
        return 1 + np.clip(ITEMS, node.get("minItems"), node.get("maxItems", np.inf)) * inner(
            node.get("items")
        )
    if node.get("type") == "string" and "format" not in node:
        return np.minimum(TEXT_FIELD, node.get("maxLength", np.inf) * PER_CHARACTER)
    return SHORT_VALUE


def _spread(guesses: list[Any]) -> Any:
    low, likely, high = np.transpose(guesses)
    return np.array([low.min(), likely.mean(), high.max()])
