"""JSON Lines. Arrow's reader is no use here: it turns text that looks like a date into one."""

import json
import re
from pathlib import Path
from typing import Any

from perf_dagster.inputs.files.text import line_at, read_text
from perf_dagster.inputs.names import fold
from perf_dagster.inputs.tables import ObjectTable
from perf_dagster.records import BatchError

MAX_FIELDS = 2_000

_FILLED_LINE = re.compile(r"\S[^\r\n]*")


def read_json_lines(path: Path) -> ObjectTable:
    text = read_text(path)
    records = []
    for line in _FILLED_LINE.finditer(text):
        try:
            record = json.loads(line.group())
            fault = None if isinstance(record, dict) else "it is another kind of value"
        except (ValueError, RecursionError) as error:
            fault = getattr(error, "msg", str(error))
        if fault:
            raise BatchError(
                f"Line {line_at(text, line.start())} of {path} is not a JSON object: {fault}. "
                "JSON Lines has one whole object on each line."
            )
        if record:
            records.append(record)
    return _as_table(path, records)


def _as_table(path: Path, records: list[dict[str, Any]]) -> ObjectTable:
    fields = dict.fromkeys(field for record in records for field in record)
    if len(fields) > MAX_FIELDS:
        raise BatchError(f"{path} has {len(fields):,} fields; the limit is {MAX_FIELDS:,}. Drop unused ones.")
    columns: dict[str, list[Any]] = {}
    first_spellings: dict[str, str] = {}
    for field in fields:
        values = [record.get(field) for record in records]
        first = first_spellings.setdefault(fold(field), field)
        pairs = list(zip(columns[first], values, strict=True)) if first != field else []
        # "Text" on some lines and "text" on the others are one column, unless a line has both.
        if pairs and all(old is None or new is None for old, new in pairs):
            columns[first] = [new if old is None else old for old, new in pairs]
        else:
            columns[field] = values
    return ObjectTable(list(columns), list(columns.values()))
