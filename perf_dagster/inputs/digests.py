"""The digest of a row's inputs, which tells a changed row from a changed prompt.

A digest has one entry for each field that the prompt read: four bytes for its name, eight for its value.
So two digests can be compared although a prompt has gained or lost a field. Plans store them: the
layout and the hash must never change.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from xxhash import xxh3_64_digest

from perf_dagster.inputs.attachments import FileRef, attachments_in
from perf_dagster.inputs.cells import spell
from perf_dagster.inputs.columns import ColumnValues
from perf_dagster.inputs.errors import RowError
from perf_dagster.inputs.keys import digest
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


def column_entries(name: str, column: ColumnValues) -> list[bytes]:
    """Each row's entry for one column."""
    hashes = map(xxh3_64_digest, column.utf8 or map(_value_bytes, column.values))
    return list(map(_tag(fold(name)).__add__, hashes))


def file_entries(files: Iterable[FileRef]) -> list[bytes]:
    """A cell that names a file stays the same when the file is edited, so the content counts too."""
    return [_tag(f"\0{file.path}") + xxh3_64_digest(file.sha256.encode()) for file in files if file.path]


def row_digests(columns: Mapping[str, ColumnValues]) -> list[bytes]:
    """Each row's digest, where every row reads these columns."""
    entries = sorted(column_entries(name, column) for name, column in _by_folded_name(columns))
    return entries[0] if len(entries) == 1 else list(map(b"".join, zip(*entries, strict=True)))


def row_digest(entries: list[bytes]) -> bytes:
    return entries[0] if len(entries) == 1 else b"".join(sorted(set(entries))) or bytes(_ENTRY_BYTES)


def key_digests(columns: Mapping[str, ColumnValues]) -> list[bytes]:
    """What each row's key is made from without `key`: a template's fields, whatever its wording."""
    cells = [column.utf8 or map(_cell_identity, column.values) for _, column in _by_folded_name(columns)]
    return list(map(digest, map(msgspec.msgpack.encode, zip(*cells, strict=True))))


def _by_folded_name(columns: Mapping[str, ColumnValues]) -> list[tuple[str, ColumnValues]]:
    return sorted({fold(name): columns[name] for name in sorted(columns)}.items())


def _tag(name: str) -> bytes:
    return xxh3_64_digest(name.encode(errors="surrogatepass"))[:_NAME_BYTES]


def _value_bytes(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    identity = _cell_identity(value)
    return ascii(identity).encode() if isinstance(identity, list) else identity or b""


def _cell_identity(cell: Any) -> bytes | list[str] | None:
    """A cell's text, or its attachments' contents. None where it has neither."""
    if type(cell) is str:
        return cell.encode(errors="surrogatepass")
    try:
        if parts := [each.resolve()[0] for each in attachments_in(cell)]:
            return [ascii(part.url) if isinstance(part, LinkPart) else part.sha256 for part in parts]
        return spell(cell).encode(errors="surrogatepass")
    except RowError:
        return None
