"""Asks some rows both alone and in packs before the rest, and stops the job if the answers differ."""

from collections.abc import Callable, Collection
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import convert, to_builtins

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.definition import short_hash
from perf_dagster.engine.errors import GuardError
from perf_dagster.engine.packing.agreement import MAX_SAMPLE_ROWS, Agreement, agreements, sample_size
from perf_dagster.engine.packing.fingerprints import counterpart, sample_fingerprint
from perf_dagster.engine.planning.scan import id_bytes
from perf_dagster.engine.sending.step import Step
from perf_dagster.engine.spill import runs_of
from perf_dagster.records import Problem
from perf_dagster.results.outcomes import OutcomeReader
from perf_dagster.store import StoredBatch
from perf_dagster.store.answers import ROW_BYTES
from perf_dagster.store.plan_contents import PartKind, PlanContents
from perf_dagster.store.plans import Plans
from perf_dagster.store.state import State
from perf_dagster.wire.formats import PACKED_ROW

Send = Callable[[BoundDefinition, PlanContents, Collection[int]], Step]


class PackSample:
    """What it finds is kept for the definition and the pack size. Like answers, all deployments share it."""

    def __init__(
        self, bound: BoundDefinition, stored: StoredBatch, plans: Plans, reader: OutcomeReader
    ) -> None:
        self._bound = bound
        self._size = bound.definition.pack or 1
        self._answers = stored.answers
        self._plans = plans
        self._reader = reader
        self._state = State(stored.db, stored.id, deployment="", period="")
        self._name = f"pack_agreement:{short_hash([bound.definition_hash, self._size])}"

    def found(self) -> Agreement | None:
        return convert(self._state.get(self._name), Agreement | None)  # type: ignore[no-any-return]

    def check(self, contents: PlanContents, buckets: Collection[int], send: Send) -> None:
        """Raises GuardError if these buckets' rows should not be packed."""
        rows = self._choose(contents, buckets) if self._size > 1 else None
        if rows is None:
            return
        found, at_least = self.found(), self._bound.definition.pack_agreement
        # A much larger job than the one that was sampled deserves a larger sample.
        if found is None or (2 * found.sampled <= len(rows) and not found.shortfall(at_least)):
            found = self._measure(rows, contents, send)
            if found.sampled:
                self._state.set(self._name, to_builtins(found))
        if shortfall := found.shortfall(at_least):
            raise GuardError(
                f"Stopped before packing the table. {shortfall} Use a smaller pack than {self._size}, "
                "another model, or no pack; or accept this with a lower pack_agreement (0 accepts anything). "
                "The sample's single answers are stored, and will be used."
            )

    def _choose(self, contents: PlanContents, buckets: Collection[int]) -> pa.Table | None:
        """The first rows that are to be packed. They come in order of their keys' hashes, so at random."""
        parts, wanted = contents.parts(PartKind.REQUESTS), pa.array(buckets, pa.int32())
        tables: list[pa.Table] = []
        is_all = True
        for part in sorted(parts, key=lambda part: part.first_shard):
            if sum(map(len, tables)) >= MAX_SAMPLE_ROWS:
                is_all = False
                break
            for table in contents.read([part]):
                table = table.filter(pc.is_in(table["bucket"], wanted))
                pairs = zip(table["id"].to_pylist(), table["prompt"].to_pylist(), strict=True)
                packed = [id[ROW_BYTES:] == counterpart(self._bound.fingerprint(text)) for id, text in pairs]
                tables.append(table.filter(pa.array(packed, pa.bool_())))
        count = sum(map(len, tables))
        if not is_all:
            count = max(
                count, sum(part.row_count for part in parts) * len(buckets) // self._bound.definition.buckets
            )
        size = sample_size(count)
        size -= size % self._size == 1  # a last row would have no pack
        return pa.concat_tables(tables).slice(0, size) if size else None

    def _measure(self, rows: pa.Table, contents: PlanContents, send: Send) -> Agreement:
        bound = self._bound
        ids: list[bytes] = rows["id"].to_pylist()
        sample_ids = [
            id[:ROW_BYTES] + sample_fingerprint(counterpart(id)[ROW_BYTES:], self._size) for id in ids
        ]
        in_packs = rows.set_column(0, "id", pa.array(sample_ids, rows["id"].type))
        in_packs = in_packs.set_column(
            1, "revision", pa.repeat(pa.scalar(0, rows["revision"].type), len(rows))
        )
        self._ask(rows, contents, BoundDefinition(replace(bound.definition, pack=1), bound.provider), send)
        self._ask(in_packs, contents, bound, send)

        alone, packed = self._read(ids, packed=False), self._read(sample_ids, packed=True)
        pairs = [
            (alone[id], packed[other])
            for id, other in zip(ids, sample_ids, strict=True)
            if alone.get(id) is not None and other in packed
        ]
        both = [pair for pair in pairs if pair[1] is not None]
        agreed = agreements([a for a, _ in both], [b for _, b in both], bound.definition.output.labels)
        return Agreement(sampled=len(pairs), compared=len(both), agreed=sum(agreed))

    def _ask(self, rows: pa.Table, contents: PlanContents, bound: BoundDefinition, send: Send) -> None:
        with self._plans.draft() as draft:
            by_shard = runs_of(rows, id_bytes(rows)[:, 0].astype(int))
            draft.add(PartKind.REQUESTS, [(range(shard, shard + 1), part) for shard, part in by_shard])
            if digests := pc.unique(pc.list_flatten(rows["files"])).to_pylist():
                draft.add_files(contents.files(digests))
            if error := send(bound, draft, set(rows["bucket"].to_pylist())).error:
                raise error

    def _read(self, ids: list[bytes], *, packed: bool) -> dict[bytes, object]:
        """The answers that were got in this way; None for an unusable one."""
        origins, judge = self._answers.origins(), self._bound.definition.output.judge
        judged = {
            id: judge(self._reader.reply(origin, raw), None)
            for id, origin, raw in self._answers.find(ids, "origin", "reply").values()
            if (origins[origin].format == PACKED_ROW.name) == packed
        }
        return {id: None if isinstance(answer, Problem) else answer for id, answer in judged.items()}
