"""The digest of a row's inputs, which tells a changed row from a changed prompt.

A digest has one entry for each field that the prompt read: four bytes for its name, eight for its value.
So two digests can be compared although a prompt has gained or lost a field. Plans store them: the
layout and the hash must never change.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from xxhash import xxh3_64_digest

from perf_dagster.inputs.attachments import FileRef, attachments_in
from perf_dagster.inputs.cells import spell
from perf_dagster.inputs.errors import RowError
from perf_dagster.inputs.names import fold
from perf_dagster.records import LinkPart

_NAME_BYTES = 4
_ENTRY_BYTES = 12


def same_inputs(old: bytes, new: bytes) -> bool:
    """Whether the fields that both prompts read are unchanged. With none in common, all values must be."""
    if old == new:
        return True
    before, after = _by_name(old), _by_name(new)
    if common := before.keys() & after.keys():
        return all(before[name] == after[name] for name in common)
    return sorted(before.values()) == sorted(after.values())  # renamed columns


def _by_name(digest: bytes) -> dict[bytes, bytes]:
    entries = (digest[start : start + _ENTRY_BYTES] for start in range(0, len(digest), _ENTRY_BYTES))
    return {entry[:_NAME_BYTES]: entry[_NAME_BYTES:] for entry in entries}


def column_entries(name: str, values: list[Any]) -> list[bytes]:
    """Each row's entry for one column, from its plain values."""
    tag = _tag(fold(name))
    return [tag + xxh3_64_digest(_value_bytes(value)) for value in values]


def file_entries(files: Iterable[FileRef]) -> list[bytes]:
    """A cell that names a file stays the same when the file is edited, so the content counts too."""
    return [_tag(f"\0{file.path}") + xxh3_64_digest(file.sha256.encode()) for file in files if file.path]


def row_digests(columns: Sequence[list[bytes]]) -> list[bytes]:
    """Each row's digest, from the entries of columns that every row read."""
    if len(columns) == 1:
        return columns[0]
    return list(map(b"".join, zip(*sorted(columns, key=lambda entries: entries[:1]), strict=True)))


def row_digest(entries: Iterable[bytes]) -> bytes:
    return b"".join(sorted(set(entries))) or bytes(_ENTRY_BYTES)


def _tag(name: str) -> bytes:
    return xxh3_64_digest(name.encode(errors="surrogatepass"))[:_NAME_BYTES]


def _value_bytes(value: Any) -> bytes:
    if type(value) is str:
        return value.encode("utf-8", "surrogatepass")
    if isinstance(value, bytes):
        return value
    identity = cell_identity(value)
    return ascii(identity).encode() if isinstance(identity, list) else identity or b""


def cell_identity(cell: Any) -> bytes | list[str] | None:
    """A cell's text, or its attachments' contents. None where it has neither."""
    if type(cell) is str:
        return cell.encode(errors="surrogatepass")
    try:
        if parts := [each.resolve()[0] for each in attachments_in(cell)]:
            return [ascii(part.url) if isinstance(part, LinkPart) else part.sha256 for part in parts]
        return spell(cell).encode(errors="surrogatepass")
    except RowError:
        return None
