"""Finds the final JSON answer in a reply that holds more than that, and never guesses."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

T = TypeVar("T")

MAX_BROKEN_DRAFTS = 16  # reporting each costs a pass over the reply

_TAG = "(?:think|thinking|thought|reasoning)"
_REASONING_END = re.compile(f"</{_TAG}>", re.IGNORECASE)
# An array of objects, and an object with badly quoted names, count too: what is inside is no answer.
_LANDMARK = re.compile(
    rf"""(?P<start><{_TAG}>)|(?P<end></{_TAG}>)|(?:\[\s*)?\{{\s*(?:["'}}]|\w+\s*:)""", re.IGNORECASE
)
_DECODER = json.JSONDecoder()


def final_answer(text: str, validate: Callable[[str], T]) -> T:
    """The last JSON object after any reasoning, if it is the only one that validates."""
    found = _json_after_reasoning(text)
    if not found:
        raise ValueError("the reply holds no JSON object")
    *earlier, (last, last_text) = found
    answer = validate(last_text)
    for other, other_text in earlier:
        if other != last and _validates(other_text, validate):
            raise ValueError("the reply holds several different answers")
    return answer


def _json_after_reasoning(text: str) -> list[tuple[Any, str]]:
    """Each value with its text. Values are stepped over whole, so a tag inside a string is just text."""
    found: list[tuple[Any, str]] = []
    position = broken = 0
    is_reasoning = False
    while landmark := _LANDMARK.search(text, position):
        position = landmark.end()
        if landmark["start"]:
            is_reasoning = True
        elif landmark["end"]:
            is_reasoning, found = False, []
        else:
            try:
                value, position = _DECODER.raw_decode(text, landmark.start())
                found.append((value, text[landmark.start() : position]))
            except (ValueError, RecursionError) as error:
                # Only a draft may be broken. Elsewhere, looking on could take an inner object for the answer.
                end = _REASONING_END.search(text, max(position, getattr(error, "pos", 0)))
                broken += 1
                if end is None or broken > MAX_BROKEN_DRAFTS:
                    raise ValueError("the reply's JSON is broken") from None
                position = end.start()
    if is_reasoning:
        raise ValueError("the reply's reasoning never ends")
    return found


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
        if detail["type"] in ("enum", "literal_error")
        and isinstance(detail["input"], str)
        and detail["input"].casefold() in choices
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
                node[step] = choices[given.casefold()]
                break
            node = child
    return json.dumps(document)
