"""Splits a pack's reply into one for each row, with its share of the tokens."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from json import JSONDecoder
from typing import Any

from perf_dagster.records import Finish, Reply, Usage
from perf_dagster.results.extraction import after_reasoning, decode_json, encode_json
from perf_dagster.wire.formats.packed import packed_reply

_LIST_START = re.compile(r'\s*(?:```\w*\s*)?(?:\{\s*"answers"\s*:\s*)?\[\s*')
_SEPARATOR = re.compile(r"\s*,\s*")
_decode_at = JSONDecoder().raw_decode


def split_reply(reply: Reply, ids: Sequence[int], sizes: Sequence[int]) -> list[Reply]:
    """A row that is missing or doubled gets an empty reply. `sizes` are those of the rows' prompts."""
    entries = list(_entries(str(reply.content))) if reply.finish in (Finish.COMPLETE, Finish.CUT_OFF) else []
    counts = Counter(id for id, _ in entries)
    answers = {id: answer for id, answer in entries if counts[id] == 1}
    texts = [_text(answers.get(str(id))) for id in ids]
    usages = _share_usage(reply.usage, sizes, [len(text) + 1 for text in texts])
    return [
        packed_reply(text, usage, reply.model, reply.service_tier)
        for text, usage in zip(texts, usages, strict=True)
    ]


def _entries(content: str) -> Iterator[tuple[str, Any]]:
    """Each whole entry's id and answer, up to where the reply is cut off or broken."""
    text = after_reasoning(content)
    before = _LIST_START.match(text)
    while before:
        try:
            _, end = _decode_at(text, before.end())
        except ValueError, RecursionError:
            return
        try:
            entry = decode_json(text[before.end() : end])
        except ValueError:  # it gives two ids or two answers, so even its row is in doubt
            entry = None
        if isinstance(entry, dict):
            yield str(entry.get("id")), entry.get("answer")
        before = _SEPARATOR.match(text, end)


def _text(answer: Any) -> str:
    try:
        if isinstance(answer, str):
            return answer.encode().decode()
        return "" if answer is None else encode_json(answer).decode()
    except UnicodeEncodeError:  # half a character
        return ""


def _share_usage(
    usage: Usage | None, inputs: Sequence[int], outputs: Sequence[int]
) -> Sequence[Usage | None]:
    """The rows' counts add up to the request's, and no part of a count exceeds the count."""
    if usage is None:
        return [None] * len(inputs)
    hour, reads, reasoning = usage.cache_write_1h_tokens, usage.cache_read_tokens, usage.reasoning_tokens
    plain = usage.input_tokens - reads - usage.cache_write_tokens
    parts = zip(
        *(_share(total, inputs) for total in (plain, reads, usage.cache_write_tokens - hour, hour)),
        *(_share(total, outputs) for total in (usage.output_tokens - reasoning, reasoning)),
        strict=True,
    )
    return [
        Usage(
            plain + read + brief + long, written + thought, read, brief + long, long, thought, usage.us_only
        )
        for plain, read, brief, long, written, thought in parts
    ]


def _share(total: int, weights: Sequence[int]) -> list[int]:
    whole = sum(weights)
    marks = [total * so_far // whole for so_far in accumulate(weights, initial=0)]
    return [end - start for start, end in pairwise(marks)]
