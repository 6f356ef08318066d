"""Decides how much of a prompt to offer to the provider's cache.

Writing to it costs a quarter more than plain input, so only what other rows will read is marked.
"""

from collections.abc import Sequence

import msgspec

from perf_dagster.records import FilePart, LinkPart, Message

MIN_CACHED_BYTES = 2048  # no provider caches under 512 tokens
_MAX_REMEMBERED = 4096


class SharedPrefixes:
    """Remembers how recent prompts began. Messages before the last may belong to the row (a document,
    then a fixed question), so they count as shared only once a different row has begun with them."""

    def __init__(self, *, always_shared: int, other_bytes: int) -> None:
        self._always_shared = always_shared  # 1 if the batch has a system prompt
        self._other_bytes = other_bytes  # the schema and tools, which providers put first
        self._first_row: dict[int, int] = {}

    def worth_caching(self, messages: Sequence[Message], row: bytes) -> int:
        """How many leading messages to mark; 0 for none."""
        if len(self._first_row) > _MAX_REMEMBERED:
            self._first_row.clear()
        marked = prefix = 0
        size = self._other_bytes
        for count, message in enumerate(messages[:-1], start=1):
            encoded = msgspec.json.encode(message)
            prefix = hash((prefix, encoded))
            size += MIN_CACHED_BYTES if has_media(message) else len(encoded)
            if size >= MIN_CACHED_BYTES and (
                count <= self._always_shared or self._first_row.setdefault(prefix, hash(row)) != hash(row)
            ):
                marked = count
        return marked


def has_media(message: Message) -> bool:
    content = message.content
    return not isinstance(content, str) and any(isinstance(part, FilePart | LinkPart) for part in content)
