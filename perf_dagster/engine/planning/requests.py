"""Writes the requests that a plan still has to send, in parts small enough to load one at a time."""

from collections.abc import Iterator

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.spill import runs_of
from perf_dagster.inputs import FileRef
from perf_dagster.records import BatchError
from perf_dagster.store.id_columns import id_bytes
from perf_dagster.store.plan_contents import PartKind, PlanContents
from perf_dagster.wire import RequestBuilder

PART_ROWS = 1_000
PART_BYTES = 2 * 2**20  # attached files included

_decode_files = msgspec.msgpack.Decoder(list[FileRef]).decode


class RequestWriter:
    def __init__(self, draft: PlanContents, kind: PartKind = PartKind.REQUESTS) -> None:
        self.rows = 0
        self.prompt_bytes = 0
        self.files = 0
        self._draft = draft
        self._kind = kind

    def write(self, rows: pa.Table) -> None:
        """`rows` are sorted by id."""
        if not len(rows):
            return
        sizes: list[int] = pc.binary_length(rows["prompt"]).to_pylist()
        self.rows += len(rows)
        self.prompt_bytes += sum(sizes)
        digests = pa.nulls(len(rows), pa.list_(pa.string()))
        if rows["files"].null_count < len(rows):
            digests = pa.array(self._store_files(rows, sizes), digests.type)
        requests = rows.select(["id", "revision", "bucket", "key", "prompt"]).append_column("files", digests)
        self._draft.add(self._kind, request_parts(requests, sizes))

    def _store_files(self, rows: pa.Table, sizes: list[int]) -> Iterator[list[str] | None]:
        for index, packed in enumerate(rows["files"]):
            files = _decode_files(packed.as_py()) if packed.is_valid else []
            if files:
                self._draft.add_files({file.sha256: file.read() for file in files})
            sizes[index] += sum(file.size for file in files)
            self.files += len(files)
            yield [file.sha256 for file in files] or None


def request_parts(requests: pa.Table, sizes: list[int]) -> Iterator[tuple[range, pa.Table]]:
    done = 0
    for stripe, rows in runs_of(requests, id_bytes(requests)[:, 0].astype(int)):
        start = size = 0
        for end, row_size in enumerate(sizes[done : done + len(rows)], 1):
            size += row_size
            if end == len(rows) or end - start >= PART_ROWS or size >= PART_BYTES:
                yield range(stripe, stripe + 1), rows.slice(start, end - start)
                start, size = end, 0
        done += len(rows)


def render_example(builder: RequestBuilder, rows: pa.Table) -> str | None:
    """One of the rows' requests as it goes on the wire. Attached files are left empty."""
    for row in rows.filter(rows["prompt"].is_valid()).slice(0, 1).to_pylist():
        files = {file.sha256: b"" for file in _decode_files(row["files"])} if row["files"] else {}
        try:
            return msgspec.json.format(builder.body([row["prompt"]], files)).decode()
        except BatchError as error:
            return str(error)
    return None
