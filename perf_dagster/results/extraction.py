"""Finds the final answer in a reply that holds more than that, and never guesses."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

MAX_BROKEN_DRAFTS = 16  # reporting each costs a pass over the reply

# How models mark their reasoning when the server leaves it in the text.
_TAG = "(?:think|thinking|thought|reasoning)"
_START = rf"<{_TAG}>|\[think\]|◁think▷|<\|channel\|>analysis<\|message\|>"
_END = rf"</{_TAG}>|\[/think\]|◁/think▷|<\|channel\|>final<\|message\|>"
_REASONING_START = re.compile(rf"\s*(?:{_START})", re.IGNORECASE)
_REASONING_END = re.compile(_END, re.IGNORECASE)
# Some chat templates write the opening tag themselves. An answer that mentions the closing one has a
# space or punctuation after it.
_UNOPENED_END = re.compile(r"</think>(?=[\r\n\w]|\s*$)")
# An array of objects, and an object with badly quoted names, count too: what is inside is no answer.
_LANDMARK = re.compile(
    rf"""(?P<start>{_START})|(?P<end>{_END})|(?:\[\s*)?\{{\s*(?:["'}}]|\w+\s*:)""", re.IGNORECASE
)
_EMPTY_OBJECT = re.compile(r"\s*(?:```\w*\s*)?\{\s*\}\s*(?:```\s*)?")


def after_reasoning(text: str) -> str:
    """A text answer without the reasoning that opens it. Tags further on are part of the answer."""
    position = 0
    while start := _REASONING_START.match(text, position):
        end = _REASONING_END.search(text, start.end())
        position = end.end() if end else len(text)
    if (end := _UNOPENED_END.search(text, position)) and "<think>" not in text[position : end.start()]:
        position = end.end()
    return text[position:].lstrip() if position else text


def read_json[T](text: str, validate: Callable[[str, Any], T]) -> T:
    """Give `validate` the reply's answer, as text and decoded.

    In a reply that is not plain JSON, the answer is the last object after any reasoning, if it is the
    only one that validates.
    """
    try:
        document = decode_json(text)
    except ValueError, RecursionError:
        return _final_answer(text, lambda found: validate(found, decode_json(found)))
    return validate(text, document)


def _one_value_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for name, value in pairs:
        if document.setdefault(name, value) is not value and document[name] != value:
            raise ValueError(f"the reply gives {name!r} twice, with different values")
    return document


# Fractions are decoded as Decimal, so that a document can be written out again with every digit.
encode_json = msgspec.json.Encoder(decimal_format="number").encode
_decode_quickly = msgspec.json.Decoder(float_hook=Decimal).decode
_decode_pairs = json.JSONDecoder(
    object_pairs_hook=_one_value_each, parse_float=Decimal, parse_constant=Decimal
).decode
_decode_at = json.JSONDecoder(parse_float=Decimal).raw_decode


def decode_json(text: str) -> Any:
    try:
        document = _decode_quickly(text)
        # A name that is given twice is written out once, which loses a colon.
        if encode_json(document).count(b":") == text.count(":"):
            return document
    except msgspec.DecodeError:
        pass  # NaN, perhaps, which pydantic takes
    return _decode_pairs(text)


def _final_answer[T](text: str, validate: Callable[[str], T]) -> T:
    found = _json_after_reasoning(text)
    if not found:
        raise ValueError("the reply holds no JSON object")
    *earlier, (last, last_text) = found
    answer = validate(last_text)
    if last == {} and not _EMPTY_OBJECT.fullmatch(after_reasoning(text)):
        raise ValueError("the reply is prose, with an empty JSON object")
    for other, other_text in earlier:
        if other not in (last, {}) and _validates(other_text, validate):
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
                value, position = _decode_at(text, landmark.start())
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
