"""Finds the final JSON answer in a reply that holds more than that, and never guesses."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

T = TypeVar("T")

_REASONING_TAGS = "think|thinking|thought|reasoning"
_REASONING_START = re.compile(rf"\s*<({_REASONING_TAGS})>", re.IGNORECASE)
_REASONING_END = re.compile(rf"</({_REASONING_TAGS})>", re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*["}]')
_DECODER = json.JSONDecoder()


def final_answer(text: str, validate: Callable[[str], T]) -> T:
    """The last JSON object after any reasoning, if it is the only one that validates."""
    end = _REASONING_END.search(text)
    if end is not None:
        text = text[end.end() :]
    elif _REASONING_START.match(text):
        raise ValueError("the reply's reasoning never ends")
    objects = list(_objects(text))
    if not objects:
        raise ValueError("the reply holds no JSON object")
    *earlier, (last, last_text) = objects
    answer = validate(last_text)
    for other, other_text in earlier:
        if other != last and _validates(other_text, validate):
            raise ValueError("the reply holds several different answers")
    return answer


def _objects(text: str) -> Iterator[tuple[Any, str]]:
    position = 0
    while start := _OBJECT_START.search(text, position):
        try:
            value, position = _DECODER.raw_decode(text, start.start())
        except (json.JSONDecodeError, RecursionError):
            # Looking further could mistake an inner object for the answer.
            raise ValueError("the reply's JSON is broken") from None
        yield value, text[start.start() : position]


def _validates(text: str, validate: Callable[[str], object]) -> bool:
    try:
        validate(text)
    except ValueError:
        return False
    return True


def choices_by_folded_case(schema: Any) -> dict[str, str]:
    """A schema's text choices, by their lower case, less those that only case tells apart."""
    spellings: dict[str, set[str]] = {}
    for choice in _choices(schema):
        spellings.setdefault(choice.casefold(), set()).add(choice)
    return {folded: found.pop() for folded, found in spellings.items() if len(found) == 1}


def _choices(node: Any) -> Iterable[str]:
    if isinstance(node, dict):
        listed = node.get("enum")
        for choice in listed if isinstance(listed, list) else [node.get("const")]:
            if isinstance(choice, str):
                yield choice
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _choices(child)


def respell_choices(text: str, error: ValidationError, choices: Mapping[str, str]) -> str | None:
    """Mend choices that differ only in letter case, which constrained decoding allows on some providers."""
    wrong = [
        (detail["loc"], detail["input"])
        for detail in error.errors()
        if detail["type"] in ("enum", "literal_error") and str(detail["input"]).casefold() in choices
    ]
    if not wrong:
        return None
    document = json.loads(text)
    for path, given in wrong:
        node = document
        for step in path:
            try:
                child = node[step]
            except (KeyError, IndexError, TypeError):
                continue  # the label of a union's branch, not a place in the document
            if child == given:
                node[step] = choices[str(given).casefold()]
                break
            node = child
    return json.dumps(document)
