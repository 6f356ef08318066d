"""The text of a file."""

import math
from pathlib import Path

from perf_dagster.records import BatchError

MAX_TEXT_FILE_BYTES = 2_000_000_000

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # where several fit, the first wins


def read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    if path.stat().st_size > MAX_TEXT_FILE_BYTES:
        raise BatchError(
            f"{path} is over {MAX_TEXT_FILE_BYTES:,} bytes, the limit for a file that is read whole. "
            "Convert it to Parquet, which is read a little at a time."
        )
    # No threshold: valid UTF-8 is UTF-8, however odd its text looks.
    matches = from_bytes(
        path.read_bytes(), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    if match is None or "\0" in str(match)[:4]:
        raise BatchError(
            f"{path} is not text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark. Save it as UTF-8."
        )
    return str(match)


def line_at(text: str, offset: int) -> int:
    ends = text.count("\n", 0, offset) + text.count("\r", 0, offset) - text.count("\r\n", 0, offset)
    return ends + 1
