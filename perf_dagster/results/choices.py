"""Mends choices that differ only in letter case, which constrained decoding allows on some providers."""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails


def only_spelling(given: str, choices: Iterable[Any]) -> str | None:
    """The one choice that is `given` in another letter case, if there is just one."""
    folded = given.casefold()
    alike = {choice for choice in choices if isinstance(choice, str) and choice.casefold() == folded}
    return alike.pop() if len(alike) == 1 else None


def choices_in(node: Any) -> Iterator[str]:
    """Every text choice of a JSON schema."""
    if isinstance(node, dict):
        listed = node.get("enum")
        choices = listed if isinstance(listed, list) else [node.get("const")]
        yield from (choice for choice in choices if isinstance(choice, str))
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from choices_in(child)


def respell_choices(document: Any, error: ValidationError, choices: Iterable[str]) -> bool:
    """Mend, in place, the choices and union tags that `error` names. Returns whether any was mended."""
    # Each branch of a union reports the same place with choices of its own.
    places: dict[tuple[int, Any], tuple[Any, str]] = {}
    for detail in error.errors():
        for holder, step, expected in _wrong_choices(document, detail):
            _, others = places.get((id(holder), step), (None, ""))
            places[id(holder), step] = (holder, others + expected)
    is_mended = False
    for (_, step), (holder, expected) in places.items():
        spelling = only_spelling(holder[step], (choice for choice in choices if repr(choice) in expected))
        if spelling not in (None, holder[step]):
            holder[step], is_mended = spelling, True
    return is_mended


def _wrong_choices(document: Any, detail: ErrorDetails) -> Iterator[tuple[Any, Any, str]]:
    """The list or object that holds the wrong text, its place there, and pydantic's list of right ones."""
    if detail["type"] not in ("enum", "literal_error", "union_tag_invalid"):
        return
    holder, last, node = None, None, document
    for step in detail["loc"]:
        if isinstance(node, dict | list):
            try:
                holder, last, node = node, step, node[step]  # type: ignore[index]
            except KeyError, IndexError, TypeError:
                continue  # the label of a union's branch, not a place in the document
    context = detail["ctx"]
    if detail["type"] == "union_tag_invalid" and isinstance(node, dict):
        for name, value in node.items():
            if value == context["tag"] and repr(name) in context["discriminator"]:
                yield node, name, context["expected_tags"]
    elif isinstance(node, str) and node == detail["input"]:
        yield holder, last, context["expected"]
