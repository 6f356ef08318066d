"""Cutting rendered rows into chunks whose boundaries depend on the rows alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from perf_dagster.inputs.attachments import FileRef
from perf_dagster.inputs.keys import Occurrences, digest
from perf_dagster.inputs.messages import Rendered, WithFiles
from perf_dagster.records import Problem

CHUNK_ROWS = 20_000
CHUNK_BYTES = 16_000_000


@dataclass(frozen=True)
class RowChunk:
    carried: pa.Table  # key columns, then `keep` columns; one schema for all chunks
    keys: list[str]
    prompts: list[bytes | None]  # the JSON of list[Message]; None where the row has a problem
    problems: dict[int, Problem]  # by index in the chunk, as are the files
    files: dict[int, list[FileRef]]


class Block(NamedTuple):
    """Rows as the source happens to hand them over. Prompts are rendered as they are taken."""

    carried: pa.Table
    keys: list[str]  # empty without `key`
    digests: list[bytes]  # only without `key`, and with a template
    rendered: Iterator[Rendered]


class _Pending:
    """The rows of the next chunk."""

    def __init__(self) -> None:
        self.prompts: list[bytes | None] = []
        self.size = 0
        self._problems: dict[int, Problem] = {}
        self._files: dict[int, list[FileRef]] = {}
        self._distinct_files: dict[str, FileRef] = {}
        self._carried: list[pa.Table] = []
        self._keys: list[str] = []
        self._digests: list[bytes] = []

    def fill(self, block: Block, start: int) -> int:
        """Take the block's rows from `start` until the chunk is full, and return where that was."""
        prompts, before = self.prompts, len(self.prompts)
        for rendered in block.rendered:
            if isinstance(rendered, bytes):
                prompts.append(rendered)
                self.size += len(rendered)
            else:
                self._add_unusual(rendered)
            if self.size >= CHUNK_BYTES or len(prompts) >= CHUNK_ROWS:
                break
        end = start + len(prompts) - before
        self._carried.append(block.carried[start:end])
        self._keys += block.keys[start:end]
        self._digests += block.digests[start:end]
        return end

    @property
    def full(self) -> bool:
        return self.size >= CHUNK_BYTES or len(self.prompts) >= CHUNK_ROWS

    def _add_unusual(self, rendered: WithFiles | Problem) -> None:
        index = len(self.prompts)
        if isinstance(rendered, Problem):
            self._problems[index] = rendered
            self.prompts.append(None)
            return
        self.prompts.append(rendered.prompt)
        new = [file for file in rendered.files if file.sha256 not in self._distinct_files]
        self._distinct_files |= {file.sha256: file for file in new}
        self._files[index] = [self._distinct_files[file.sha256] for file in rendered.files]
        self.size += len(rendered.prompt) + sum(file.size for file in new)

    def chunk(self, occurrences: Occurrences | None) -> RowChunk:
        carried, keys = pa.concat_tables(self._carried), self._keys
        if occurrences:
            keys = occurrences.keys(self._digests or [digest(prompt or b"") for prompt in self.prompts])
            carried = carried.set_column(0, carried.field(0), pa.array(keys, carried.field(0).type))
        return RowChunk(carried.combine_chunks(), keys, self.prompts, self._problems, self._files)


def in_chunks(blocks: Iterator[Block], occurrences: Occurrences | None) -> Iterator[RowChunk]:
    pending = _Pending()
    for block in blocks:
        taken = 0
        while taken < block.carried.num_rows:
            taken = pending.fill(block, taken)
            if pending.full:
                yield pending.chunk(occurrences)
                pending = _Pending()
    if pending.prompts:
        yield pending.chunk(occurrences)
