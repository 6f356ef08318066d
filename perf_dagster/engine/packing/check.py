"""Asks some rows both alone and in packs before the rest, so that the job stops if the answers differ."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import convert, to_builtins

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.checks.check import CheckResult, EarlyCheck
from perf_dagster.engine.definition import short_hash
from perf_dagster.engine.distilling.labels import standing_of
from perf_dagster.engine.packing.agreement import MAX_SAMPLE_ROWS, SECOND_SAMPLE_ROWS, Agreement, sample_size
from perf_dagster.engine.packing.fingerprints import counterpart, sample_fingerprint
from perf_dagster.engine.rounds import Rounds
from perf_dagster.engine.sending.step import Progress
from perf_dagster.engine.spill import runs_of
from perf_dagster.records import Problem
from perf_dagster.store.answers import ROW_BYTES, Answers, label_id
from perf_dagster.store.id_columns import id_bytes, ids_of
from perf_dagster.store.plan_contents import PartKind, PlanContents
from perf_dagster.store.state import State
from perf_dagster.wire.formats import PACKED_ROW

if TYPE_CHECKING:
    from perf_dagster.engine.job import Job


class PackAgreement(EarlyCheck):
    """What it finds is kept for the definition and the pack size. Like answers, deployments share it."""

    name = "pack_agreement"

    def __init__(self, size: int, at_least: float) -> None:
        self._size = size
        self._at_least = at_least
        self.description = (
            "A random sample is asked both alone and in packs, before the table is bought. "
            f"It fails if the answers clearly agree in under {at_least:.0%} of rows."
        )

    def plan(self, job: Job, report: object, options: object, load: object) -> None:
        """Its rows are among the plan's own."""

    def send(self, job: Job, on_progress: Callable[[Progress], None]) -> None:
        self._sample(job, on_progress, is_second=False)
        if (found := self._found(job)) and found.is_doubtful(self._at_least):
            self._sample(job, on_progress, is_second=True)

    def evaluate(self, job: Job) -> CheckResult:
        found = self._found(job)
        if found is None:
            reason = (
                "No sample has been drawn for this definition and pack size: too few rows were left to pack."
            )
            return CheckResult(passed=True, reason=reason)
        metadata = {"agreement": found.share, "at_least": float(self._at_least), **to_builtins(found)}
        if shortfall := found.shortfall(self._at_least):
            way_out = f"Use a smaller pack than {self._size}, another model or a lower pack_agreement."
            return CheckResult(passed=False, reason=f"{shortfall} {way_out}", metadata=metadata)
        return CheckResult(passed=True, reason=str(found), metadata=metadata)

    def _sample(self, job: Job, on_progress: Callable[[Progress], None], *, is_second: bool) -> None:
        found = self._found(job)
        if found is not None and found.shortfall(self._at_least):
            return
        contents = job.plans.contents(plan := job.own_plan())
        relabels = bool(
            job.definition.distill and not standing_of(plan, job.bound, job.stored, contents).holds
        )
        rows = self._choose(job, contents, relabels=relabels, is_second=is_second)
        # A much larger job than the one that was sampled deserves a larger sample.
        if rows is None or (found is not None and len(rows) < 2 * found.sampled):
            return
        singly = BoundDefinition(replace(job.definition, pack=1), job.bound.provider)
        singly.definition_hash = job.bound.definition_hash
        _ask(job, singly, rows, contents, on_progress)
        alone = _read(job, ids_of(rows), packed=False)
        # A row that fails by itself would only spoil its pack.
        ids: list[bytes] = [id for id in ids_of(rows) if alone.get(id) is not None]
        if not (ids := ids[: self._packable(len(ids))]):
            return
        sample_ids = [
            id[:ROW_BYTES] + sample_fingerprint(counterpart(id)[ROW_BYTES:], self._size) for id in ids
        ]
        rows = rows.filter(pc.is_in(rows["id"], pa.array(ids, rows["id"].type)))
        rows = rows.set_column(0, "id", pa.array(sample_ids, rows["id"].type))
        rows = rows.set_column(1, "revision", pa.array([0] * len(rows), rows["revision"].type))
        _ask(job, job.bound, rows, contents, on_progress)
        packed = _read(job, sample_ids, packed=True)
        pairs = [
            (alone[id], packed[other]) for id, other in zip(ids, sample_ids, strict=True) if other in packed
        ]
        newest = self._found(job)  # another worker may be a sample ahead
        if pairs and (newest == found or newest is None or len(pairs) > newest.sampled):
            _state(job).set(
                self._state_name(job), to_builtins(Agreement.of(pairs, job.definition.output.labels))
            )

    def _state_name(self, job: Job) -> str:
        return f"{self.name}:{short_hash([job.bound.definition_hash, self._size])}"

    def _found(self, job: Job) -> Agreement | None:
        stored = _state(job).get(self._state_name(job))
        return None if stored is None else convert(stored, Agreement)

    def _choose(
        self, job: Job, contents: PlanContents, *, relabels: bool, is_second: bool
    ) -> pa.Table | None:
        """The first rows that are to be packed. They come in order of their keys' hashes, so at random.

        A job that `relabels` its distilled rows may buy any of them, though its plan has no such requests.
        """
        bound, kind = job.bound, PartKind.PROMPTS if relabels else PartKind.REQUESTS
        parts = sorted(contents.parts(kind), key=lambda part: part.first_stripe)
        tables: list[pa.Table] = []
        count = 0
        while parts and count < (SECOND_SAMPLE_ROWS if is_second else MAX_SAMPLE_ROWS):
            for table in contents.read([parts.pop(0)]):
                if relabels:
                    table = _labelled_or_unanswered(job.stored.answers, table)
                rows = zip(ids_of(table), table["prompt"].to_pylist(), strict=True)
                packed = [id[ROW_BYTES:] == counterpart(bound.fingerprint(prompt)) for id, prompt in rows]
                tables.append(table.filter(pa.array(packed, pa.bool_())))
                count += sum(packed)
        to_send = count + sum(part.row_count for part in parts)
        size = self._packable(min(count, SECOND_SAMPLE_ROWS if is_second else sample_size(to_send)))
        return pa.concat_tables(tables).slice(0, size) if size else None

    def _packable(self, rows: int) -> int:
        """Without a last row that would have no pack."""
        return rows - (rows % self._size == 1)


def _labelled_or_unanswered(answers: Answers, rows: pa.Table) -> pa.Table:
    """A labelled row stays once it is bought, so that every worker draws the same sample."""
    ids = ids_of(rows)
    answered, labels = answers.existing(ids), answers.existing(list(map(label_id, ids)))
    return rows.filter([id not in answered or label_id(id) in labels for id in ids])


def _state(job: Job) -> State:
    return State(job.stored.db, job.stored.id, deployment="", period="")


def _ask(
    job: Job,
    bound: BoundDefinition,
    rows: pa.Table,
    plan: PlanContents,
    on_progress: Callable[[Progress], None],
) -> None:
    with job.plans.draft() as draft:
        by_stripe = runs_of(rows, id_bytes(rows)[:, 0].astype(int))
        draft.add(PartKind.REQUESTS, [(range(stripe, stripe + 1), part) for stripe, part in by_stripe])
        if digests := pc.unique(pc.list_flatten(rows["files"])).to_pylist():
            draft.add_files(plan.files(digests))
        if error := Rounds(job, draft, on_progress).run(bound, draft, range(job.definition.buckets)).error:
            raise error


def _read(job: Job, ids: list[bytes], *, packed: bool) -> dict[bytes, object]:
    """The answers that were got in this way; None for an unusable one."""
    answers, judge = job.stored.answers, job.definition.output.judge
    origins = answers.origins()
    judged = {
        id: judge(job.reader.reply(origin, raw), None)
        for id, origin, raw in answers.find(ids, "origin", "reply").values()
        if (origins[origin].format == PACKED_ROW.name) == packed
    }
    return {id: None if isinstance(answer, Problem) else answer for id, answer in judged.items()}
