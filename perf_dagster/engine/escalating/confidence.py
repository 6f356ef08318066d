"""How probable a reply's labels were, by the probabilities of their tokens."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate

from perf_dagster.records import Token

_VALUE = rb'"\s*:\s*(?:"((?:[^"\\]|\\.)*)"|([\w.+-]+))'


def confidence(tokens: Sequence[Token], labels: Sequence[str]) -> float | None:
    """Of the least probable label, or without `labels` of the whole text. None if it cannot be told."""
    text = b"".join(token.text for token in tokens)
    spans = [_span_of(label, text) for label in labels] if labels else [(0, len(text))]
    ends = list(accumulate(len(token.text) for token in tokens))
    logprobs = [
        sum(
            token.logprob
            for token, at in zip(tokens, ends, strict=True)
            if start < at < end + len(token.text)
        )
        for start, end in filter(None, spans)
    ]
    return math.exp(min(logprobs)) if tokens and logprobs else None


def _span_of(label: str, text: bytes) -> tuple[int, int] | None:
    """Of its last value, since reasoning before the answer may quote others."""
    found = list(re.finditer(b'"' + re.escape(label.encode()) + _VALUE, text))
    # With the closing quote: choosing it is what tells "card" from "card_lost".
    return (found[-1].start(found[-1].lastindex or 0), found[-1].end()) if found else None
