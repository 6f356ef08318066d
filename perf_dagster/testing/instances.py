"""Instances of a JSON Schema. A schema is compiled once into functions from a seed to a value."""

import math
import re
from collections.abc import Callable
from datetime import date, timedelta
from random import Random
from typing import Any
from uuid import UUID

from rstr.xeger import Xeger

from perf_dagster.testing.script import Rejected

type Schema = dict[str, Any]
type Maker = Callable[[int, int], Any]  # (seed, references followed so far) -> value

SHRINK_DEPTH = 3  # this many references down, lists are as short as allowed and unions are null
MAX_MIN_SIZE = 100_000  # the most that a schema may demand as minItems or minLength
TRIES = 100  # at a value that is drawn and then checked

# Where a provider refuses these keywords, clients move them into the description for the model to read.
_DESCRIBED_BOUND = re.compile(
    r"\b(minimum|maximum|exclusiveM(?:in|ax)imum|multipleOf|m(?:in|ax)(?:Length|Items))[\"']?\s*[:=]\s*"
    r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
)


def _mix(seed: int, salt: int) -> int:
    """A seed for one part of a value. The hash of integers is the same in every process."""
    return hash((seed, salt)) >> 16  # the lowest bits are poorly mixed


def _day(seed: int) -> str:
    return (date(2024, 1, 1) + timedelta(seed % 1000)).isoformat()


_FORMATS: dict[str, Callable[[int], str]] = {
    "date": _day,
    "date-time": lambda seed: f"{_day(seed)}T{seed % 24:02}:00:00Z",
    "time": lambda seed: f"{seed % 24:02}:{seed % 60:02}:00Z",
    "duration": lambda seed: f"PT{1 + seed % 59}M",
    "email": lambda seed: f"user{seed % 10_000}@example.com",
    "hostname": lambda seed: f"host{seed % 10_000}.example.com",
    "uri": lambda seed: f"https://example.com/{seed % 10_000}",
    "ipv4": lambda seed: f"192.0.2.{seed % 256}",
    "ipv6": lambda seed: f"2001:db8::{seed % 65_536:x}",
    "uuid": lambda seed: str(UUID(int=abs(seed), version=4)),
    "uuid4": lambda seed: str(UUID(int=abs(seed), version=4)),
}


def compile_schema(root: Schema) -> Maker:
    return _Compiler(root).compile(root)


class _Compiler:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._references: dict[str, Any] = {}

    def compile(self, schema: Schema | bool) -> Maker:
        if isinstance(schema, bool):
            schema = {}
        described = _DESCRIBED_BOUND.findall(schema.get("description") or "")
        schema = {keyword: float(value) for keyword, value in described} | schema
        if max(schema.get("minItems", 0), schema.get("minLength", 0)) > MAX_MIN_SIZE:
            raise Rejected(400, f"Invalid schema: minItems and minLength may be at most {MAX_MIN_SIZE}.")

        if "$ref" in schema:
            return self._reference(schema["$ref"])
        if "const" in schema or "enum" in schema:
            values = [schema["const"]] if "const" in schema else schema["enum"]
            return lambda seed, depth: values[seed % len(values)]
        if "allOf" in schema:
            first, *others = schema.pop("allOf")
            return self.compile({**schema, **first, **({"allOf": others} if others else {})})
        if options := schema.pop("anyOf", None) or schema.pop("oneOf", None):
            return self._union([schema | option for option in options])

        match schema.get("type", "object" if "properties" in schema else "string"):
            case list(kinds):
                return self._union([schema | {"type": kind} for kind in kinds])
            case "object":
                return self._object(schema)
            case "array":
                return self._array(schema)
            case "string":
                return _string(schema)
            case "integer" | "number":
                return _number(schema)
            case "boolean":
                return lambda seed, depth: seed % 2 == 0
            case "null":
                return lambda seed, depth: None
            case unknown:
                raise Rejected(400, f"Invalid schema: {unknown!r} is not a type.")

    def _reference(self, pointer: str) -> Maker:
        references = self._references
        if pointer not in references:
            references[pointer] = None  # a recursive schema comes back here before it is compiled
            target = self._root
            for step in pointer.split("/")[1:]:
                target = target[step.replace("~1", "/").replace("~0", "~")]
            references[pointer] = self.compile(target)
        return lambda seed, depth: references[pointer](seed, depth + 1)

    def _union(self, options: list[Schema]) -> Maker:
        if any(option.get("type") == "number" for option in options):
            # A Decimal is "a number or a string", and not every string will do.
            options = [option for option in options if option.get("type") != "string"]
        makers = [self.compile(option) for option in options]
        ranks = [(option.get("type") != "null", "$ref" in option) for option in options]
        simplest = [maker for maker, rank in zip(makers, ranks, strict=True) if rank == min(ranks)]

        def make(seed: int, depth: int) -> Any:
            choices = makers if depth < SHRINK_DEPTH else simplest
            return choices[seed % len(choices)](_mix(seed, 0), depth)

        return make

    def _object(self, schema: Schema) -> Maker:
        required = schema.get("required", ())
        fields = [
            (salt, name, self.compile(field), name in required)
            for salt, (name, field) in enumerate(schema.get("properties", {}).items())
        ]
        return lambda seed, depth: {
            name: make(_mix(seed, salt), depth)
            for salt, name, make, needed in fields
            if needed or depth < SHRINK_DEPTH
        }

    def _array(self, schema: Schema) -> Maker:
        leading = [self.compile(item) for item in schema.get("prefixItems", ())]
        rest = self.compile(schema.get("items", {}))
        fewest = max(len(leading), int(schema.get("minItems", 0)))
        most = fewest if leading else int(min(schema.get("maxItems", math.inf), fewest + 3))
        unique = schema.get("uniqueItems", False)

        def make(seed: int, depth: int) -> list[Any]:
            length = fewest + seed % (most - fewest + 1) if depth < SHRINK_DEPTH else fewest
            items: list[Any] = []
            for salt in range(length * TRIES):
                maker = leading[len(items)] if len(items) < len(leading) else rest
                item = maker(_mix(seed, salt), depth)
                if not (unique and item in items):
                    items.append(item)
                if len(items) == length:
                    break
            return items

        return make


def _string(schema: Schema) -> Maker:
    if formatted := _FORMATS.get(schema.get("format", "")):
        return lambda seed, depth: formatted(seed)
    shortest = int(schema.get("minLength", 0))
    longest = int(schema.get("maxLength", 2**31))
    if "pattern" not in schema:
        return lambda seed, depth: f"{seed % 2**48:x} text".ljust(shortest, "x")[:longest]
    pattern = re.compile(schema["pattern"])

    def make(seed: int, depth: int) -> str:
        strings = Xeger(Random(seed), star_plus_limit=shortest + 10)
        for _ in range(TRIES):
            text = strings.xeger(pattern.pattern)
            if shortest <= len(text) <= longest and pattern.search(text):
                break
        return text

    return make


def _number(schema: Schema) -> Maker:
    """Draws whole numbers of a step: the schema's own, 1 for an integer, or else a hundredth of the range."""
    integer = schema["type"] == "integer"
    above: float = schema.get("exclusiveMinimum", -math.inf)
    below: float = schema.get("exclusiveMaximum", math.inf)
    low: float = max(schema.get("minimum", -math.inf), above)
    high: float = min(schema.get("maximum", math.inf), below)
    span = max(100 if integer else 1, 10 * schema.get("multipleOf", 0))
    if low == -math.inf:
        low = 0 if high > 0 else high - span
    if high == math.inf:
        high = low + span
    if low == high:
        return lambda seed, depth: int(low) if integer else low

    step = schema.get("multipleOf") or (1 if integer else 10.0 ** (math.floor(math.log10(high - low)) - 2))
    digits = 6 - math.floor(math.log10(step))  # rounds away the error of multiplying floats
    first, last = -int(-low // step), int(high // step)
    first += round(first * step, digits) <= above
    last -= round(last * step, digits) >= below

    def make(seed: int, depth: int) -> float:
        value: float = (first + seed % (last - first + 1)) * step
        return int(value) if integer else min(max(round(value, digits), low), high)

    return make
