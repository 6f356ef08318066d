"""Tokens and their probabilities, as both of OpenAI's APIs write them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from perf_dagster.records import Token


def read_tokens(entries: Iterable[Mapping[str, Any]] | None) -> list[Token]:
    """A probability of zero has no logarithm in JSON, so some servers write null."""
    return [
        Token(
            bytes(entry["bytes"]) if entry.get("bytes") else entry["token"].encode(),
            -math.inf if entry["logprob"] is None else entry["logprob"],
        )
        for entry in entries or ()
    ]
