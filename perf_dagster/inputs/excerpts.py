"""The start of each row's inputs, to show beside its answer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from perf_dagster.inputs.attachments import attachments_in
from perf_dagster.inputs.cells import spell
from perf_dagster.inputs.columns import ColumnValues
from perf_dagster.inputs.errors import RowError
from perf_dagster.records import Message, TextPart

EXCERPT_CHARS = 200

_ENDINGS_COMPARED = 100
_LEAD_IN = re.compile(r".*(?:\n|: )|.{60,} ", re.DOTALL)  # a short start may be the rows' own
_decode = msgspec.json.Decoder(list[Message]).decode


def of_fields(columns: Mapping[str, ColumnValues]) -> pa.Table:
    """A column for each of a template's fields."""
    return pa.table({name: _of_column(column) for name, column in columns.items()})


def _of_column(column: ColumnValues) -> pa.Array:
    import pyarrow.compute as pc

    if isinstance(column.column, list) or column.column.type not in (pa.string(), pa.large_string()):
        return _cut(column.texts or list(map(_shown, column.values)))
    return pc.utf8_slice_codeunits(column.column, 0, EXCERPT_CHARS).cast(pa.string()).fill_null("")


def of_prompts(prompts: Sequence[bytes | None]) -> pa.Table:
    """One column, `input`: what the user says last in each prompt, less the lines that all of them share."""
    texts = [_last_said(_decode(prompt)) if prompt else "" for prompt in prompts]
    filled = list(filter(None, texts))
    if len(filled) > 1 and (shared := _common_start(filled)) != max(filled):
        lead_in = _LEAD_IN.match(shared)
        texts = [text[lead_in.end() :] for text in texts] if lead_in else texts
        ending = _common_start([text[-EXCERPT_CHARS:][::-1] for text in texts[:_ENDINGS_COMPARED] if text])[
            ::-1
        ]
        if last_lines := "".join(ending.partition("\n")[1:]):
            texts = [text.removesuffix(last_lines) for text in texts]
    return pa.table({"input": _cut(texts)})


def _common_start(texts: list[str]) -> str:
    first, last = min(texts, default=""), max(texts, default="")
    return first[: next((n for n, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first))]


def _cut(texts: list[str]) -> pa.Array:
    if max(map(len, texts), default=0) > EXCERPT_CHARS:
        texts = [text[:EXCERPT_CHARS] for text in texts]
    return pa.array(texts, pa.string())


def _shown(cell: Any) -> str:
    try:
        text = ", ".join(map(repr, attachments_in(cell))) or spell(cell)
    except RowError:
        return ""
    return text[:EXCERPT_CHARS].encode(errors="replace").decode()


def _last_said(messages: list[Message]) -> str:
    while messages[-1].role != "user":
        messages.pop()
    content = messages[-1].content
    if isinstance(content, str):
        return content
    return " ".join(part.text if isinstance(part, TextPart) else "[file]" for part in content)
