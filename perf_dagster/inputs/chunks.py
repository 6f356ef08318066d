"""Cutting rendered rows into chunks whose boundaries depend on the rows alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from perf_dagster.inputs import excerpts
from perf_dagster.inputs.attachments import FileRef
from perf_dagster.inputs.columns import cell_sizes
from perf_dagster.inputs.keys import Occurrences, digest
from perf_dagster.inputs.messages import Rendered, WithFiles
from perf_dagster.records import Problem

CHUNK_ROWS = 20_000
CHUNK_BYTES = 16_000_000  # of prompts, files and carried columns together


@dataclass(frozen=True)
class RowChunk:
    carried: pa.Table  # key columns, then `keep` columns; one schema for all chunks
    keys: list[str]
    prompts: list[bytes | None]  # the JSON of list[Message]; None where the row has a problem
    inputs: list[bytes]  # digests of what each prompt read, to compare with `same_inputs`
    excerpts: pa.Table  # text to show: a column for each field of a template, or else `input`
    problems: dict[int, Problem]  # by index in the chunk, as are the files
    files: dict[int, list[FileRef]]


class Block(NamedTuple):
    """Rows as the source happens to hand them over. Prompts are rendered as they are taken."""

    carried: pa.Table
    keys: list[str]  # empty without `key`
    digests: list[bytes]  # only without `key`, and with a template
    inputs: list[bytes]  # with a function, it grows as the rows are rendered
    excerpts: pa.Table | None  # only with a template
    rendered: Iterator[Rendered]


class _Pending:
    """The rows of the next chunk."""

    def __init__(self) -> None:
        self.prompts: list[bytes | None] = []
        self._size = 0
        self._problems: dict[int, Problem] = {}
        self._files: dict[int, list[FileRef]] = {}
        self._distinct_files: dict[str, FileRef] = {}
        self._carried: list[pa.Table] = []
        self._keys: list[str] = []
        self._digests: list[bytes] = []
        self._inputs: list[bytes] = []
        self._excerpts: list[pa.Table] = []

    def fill(self, block: Block, start: int, carried_sizes: list[int]) -> int:
        """Take the block's rows from `start` until the chunk is full, and return where that was."""
        prompts, before, size = self.prompts, len(self.prompts), self._size
        sizes = carried_sizes[start : start + CHUNK_ROWS - before]
        for carried_size, rendered in zip(sizes, block.rendered, strict=False):
            if isinstance(rendered, bytes):
                prompts.append(rendered)
                size += carried_size + len(rendered)
            else:
                size += carried_size + self._add_unusual(rendered)
            if size >= CHUNK_BYTES:
                break
        self._size = size
        end = start + len(prompts) - before
        self._carried.append(block.carried[start:end])
        self._keys += block.keys[start:end]
        self._digests += block.digests[start:end]
        self._inputs += block.inputs[start:end]
        if block.excerpts is not None:
            self._excerpts.append(block.excerpts[start:end])
        return end

    @property
    def full(self) -> bool:
        return self._size >= CHUNK_BYTES or len(self.prompts) >= CHUNK_ROWS

    def _add_unusual(self, rendered: WithFiles | Problem) -> int:
        """Add a row that has files or a problem, and return the bytes that it adds."""
        index = len(self.prompts)
        if isinstance(rendered, Problem):
            self._problems[index] = rendered
            self.prompts.append(None)
            return 0
        self.prompts.append(rendered.prompt)
        new = [file for file in rendered.files if file.sha256 not in self._distinct_files]
        self._distinct_files |= {file.sha256: file for file in new}
        self._files[index] = [self._distinct_files[file.sha256] for file in rendered.files]
        return len(rendered.prompt) + sum(file.size for file in new)

    def chunk(self, occurrences: Occurrences | None) -> RowChunk:
        carried, keys = pa.concat_tables(self._carried), self._keys
        if occurrences:
            keys = occurrences.keys(self._digests or [digest(prompt or b"") for prompt in self.prompts])
            carried = carried.set_column(0, carried.field(0), pa.array(keys, carried.field(0).type))
        shown = pa.concat_tables(self._excerpts) if self._excerpts else excerpts.of_prompts(self.prompts)
        return RowChunk(
            carried.combine_chunks(), keys, self.prompts, self._inputs, shown, self._problems, self._files
        )


def in_chunks(blocks: Iterator[Block], *, make_keys: bool) -> Iterator[RowChunk]:
    occurrences = Occurrences() if make_keys else None
    pending = _Pending()
    for block in blocks:
        sizes = np.sum([cell_sizes(column) for column in block.carried.columns], axis=0).tolist()
        taken = 0
        while taken < len(sizes):
            taken = pending.fill(block, taken, sizes)
            if pending.full:
                yield pending.chunk(occurrences)
                pending = _Pending()
    if pending.prompts:
        yield pending.chunk(occurrences)
