"""The one pass over the source: gives each row its answer id, and regroups the rows by stripe."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import msgspec
import numpy as np
import numpy.typing as npt
import pyarrow as pa

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.planning.corrections import PlannedCorrections
from perf_dagster.engine.planning.input_sample import InputSample
from perf_dagster.engine.spill import Spill
from perf_dagster.inputs import RowChunk, read_rows
from perf_dagster.policy import bucket_of
from perf_dagster.records import BatchError, Problem
from perf_dagster.store.answers import FINGERPRINT_BYTES, ID_BYTES, STRIPES, answer_id
from perf_dagster.store.id_columns import id_bytes
from perf_dagster.store.plan_contents import PartKind, PlanContents, pack

NO_REQUEST = bytes(FINGERPRINT_BYTES)

SCANNED = pa.schema(
    {
        "id": pa.binary(ID_BYTES),
        "key": pa.string(),
        "bucket": pa.int32(),
        "position": pa.int64(),
        "cause": pa.string(),
        "message": pa.string(),
        "inputs": pa.binary(),
        "prompt": pa.large_binary(),
        "files": pa.large_binary(),
    }
)


@dataclass
class Scan:
    rows_by_bucket: npt.NDArray[np.int64]
    digest: str = ""
    rows: int = 0
    unusable: int = 0
    unusable_buckets: set[int] = field(default_factory=set)


def scan_source(
    bound: BoundDefinition,
    source: object,
    draft: PlanContents,
    by_stripe: Spill,
    on_columns: Callable[[pa.Schema], None],
    corrections: PlannedCorrections | None = None,
    *,
    is_whole: bool = True,
) -> Scan:
    """`on_columns` gets the schema of the carried columns as soon as it is known."""
    definition = bound.definition
    scan = Scan(np.zeros(definition.buckets, np.int64))
    digest = hashlib.sha256(bound.definition_hash.encode())
    example: tuple[str, Problem] | None = None
    sample = InputSample()
    for chunk in read_rows(source, definition.rows, None if definition.output.embeds else sample.offer):
        if not scan.rows:
            on_columns(chunk.carried.schema)
            digest.update(chunk.carried.schema.serialize())
        with ThreadPoolExecutor(1) as thread:  # compressing and writing leave Python free to hash
            kept = thread.submit(_keep, chunk, draft)
            table = _identify(bound, chunk, scan.rows)
            by_stripe.add(corrections.mark(table) if corrections else table, id_bytes(table)[:, 0])
        kept.result()
        digest.update(id_bytes(table).tobytes())
        digest.update(pack(chunk.carried.replace_schema_metadata().take(np.arange(len(table))), None))
        scan.rows += len(table)
        scan.unusable += len(chunk.problems)
        scan.unusable_buckets.update(table["bucket"].filter(table["cause"].is_valid()).to_pylist())
        scan.rows_by_bucket += np.bincount(table["bucket"].to_numpy(), minlength=definition.buckets)
        example = example or next(((chunk.keys[i], problem) for i, problem in chunk.problems.items()), None)
    if example is not None and scan.unusable == scan.rows and is_whole:  # a night may have one row
        key, problem = example
        raise BatchError(
            f"The prompt fails on every one of the {scan.rows:,} rows, so nothing was sent. "
            f"On row {key!r}: {problem.message}"
        )
    draft.add(PartKind.INPUTS, [(range(STRIPES), sample.table())])
    if corrections and corrections.matched:
        digest.update(corrections.digest.digest())
    scan.digest = digest.hexdigest()[:32]
    return scan


def _keep(chunk: RowChunk, draft: PlanContents) -> None:
    draft.add(PartKind.EXCERPTS, [(range(STRIPES), chunk.excerpts)])
    draft.add(PartKind.CARRIED, [(range(STRIPES), chunk.carried)])


def _identify(bound: BoundDefinition, chunk: RowChunk, first_position: int) -> pa.Table:
    fingerprint, buckets, count = bound.fingerprint, bound.definition.buckets, len(chunk.keys)
    ids = [
        answer_id(key, NO_REQUEST if prompt is None else fingerprint(prompt))
        for key, prompt in zip(chunk.keys, chunk.prompts, strict=True)
    ]
    joined = pa.py_buffer(b"".join(ids))
    stripes = np.frombuffer(joined, np.uint8)[::ID_BYTES].astype(np.int32)
    columns = [
        pa.Array.from_buffers(pa.binary(ID_BYTES), count, [None, joined]),
        chunk.keys,
        [bucket_of(key, buckets) for key in chunk.keys] if STRIPES % buckets else stripes % buckets,
        np.arange(first_position, first_position + count),
        _sparse({i: problem.cause for i, problem in chunk.problems.items()}, count, "cause"),
        _sparse({i: problem.message for i, problem in chunk.problems.items()}, count, "message"),
        chunk.inputs,
        chunk.prompts,
        _sparse({i: msgspec.msgpack.encode(files) for i, files in chunk.files.items()}, count, "files"),
    ]
    return pa.table(columns, schema=SCANNED)


def _sparse(values: dict[int, object], count: int, name: str) -> pa.Array:
    kind = SCANNED.field(name).type
    return pa.array(map(values.get, range(count)), kind) if values else pa.nulls(count, kind)
