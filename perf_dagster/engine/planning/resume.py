"""Sorts a plan's rows by what the store already has for them."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pyarrow as pa
from msgspec import Struct

from perf_dagster.engine.batch import Batch
from perf_dagster.inputs import canonical_key
from perf_dagster.policy import IdempotencyLookup, plan_resume
from perf_dagster.store.answers import ROW_BYTES, SHARD_PREFIXES, answer_id
from perf_dagster.store.database import pieces
from perf_dagster.store.idempotency import DONE, FRESH, IN_FLIGHT


class Why(StrEnum):
    NEW_ROW = "new_rows"
    CHANGED_ROW = "changed_rows"
    CHANGED_DEFINITION = "changed_definition"
    FAILED_BEFORE = "failed_before"
    EXPIRED = "expired"
    RAISED_CAP = "raised_output_cap"
    QUARANTINED = "retry_quarantined"
    REDO = "redo"


@dataclass(frozen=True)
class Repairs:
    retry_quarantined: bool = False
    redo: Sequence[object] = ()


class _Item(Struct, gc=False):
    key: bytes


@dataclass
class Sorted:
    rows: pa.Table  # with the `revision` that each row's answer must reach, and `why` it is to be sent
    unanswered: list[int]
    reused_ids: set[bytes]


class _Snapshot(dict[bytes, IdempotencyLookup]):
    def peek_many(self, ids: Sequence[bytes]) -> list[IdempotencyLookup]:
        return [self.get(id, FRESH) for id in ids]


class Resumption:
    def __init__(self, batch: Batch, repairs: Repairs) -> None:
        self.reused = 0
        self.in_flight = 0
        self.why: Counter[Why] = Counter()
        self.replacements = hashlib.sha256()
        self.redo = {answer_id(key, b""): key for key in map(canonical_key, repairs.redo)}
        self.redo_not_found = dict(self.redo)
        self._batch = batch
        self._answers = batch.stored.answers
        self._origins = self._answers.origins()
        self._retry_quarantined = repairs.retry_quarantined
        window = batch.definition.window
        self._expiry = None if window is None else batch.stored.db.clock() - window.total_seconds()
        self._cap_was_raised = any(self._cap_is_above(origin.output_cap) for origin in self._origins.values())
        self._claimed = batch.stored.claimed_scopes()
        submissions = batch.stored.submissions
        self.submitted = {row.id for submission in submissions.open() for row in submissions.rows(submission)}

    def sort(self, rows: pa.Table) -> Sorted:
        all_ids: list[bytes] = rows["id"].to_pylist()
        ids = rows["id"].filter(rows["cause"].is_null()).to_pylist() if rows["prompt"].null_count else all_ids
        stored = self._answers.existing(ids) if self._origins else set()
        replaced = self._to_replace(all_ids, stored)
        stored -= replaced.keys()
        snapshot = _Snapshot.fromkeys(stored, DONE)
        if self._claimed or self.submitted:
            busy = (id for id in ids if SHARD_PREFIXES[id[0]] in self._claimed or id in self.submitted)
            snapshot.update({id: IN_FLIGHT for id in busy if id not in stored})
        resume = plan_resume(map(_Item, ids), snapshot)  # type: ignore[arg-type]
        self.reused += resume.reused
        self.in_flight += resume.in_flight
        reasons = self._explain([item.key for item in resume.todo], replaced)
        self.why.update(reasons.values())

        revisions = np.zeros(len(rows), np.int32)
        # Rows in flight keep their requests too: their sender may die.
        wanted = set(ids) - stored
        unanswered = [index for index, id in enumerate(all_ids) if id in wanted]
        for index in unanswered if replaced else ():
            if all_ids[index] in replaced:
                revisions[index] = replaced[all_ids[index]][0]
                self.replacements.update(all_ids[index] + revisions[index].tobytes())
        rows = rows.append_column("revision", pa.array(revisions))
        rows = rows.append_column("why", pa.array(map(reasons.get, all_ids), pa.string()))
        return Sorted(rows, unanswered, stored)

    def discount(self, rows: pa.Table) -> None:
        """These unanswered rows turn out to need no request of their own."""
        self.in_flight -= rows["why"].null_count
        self.why.subtract(map(Why, rows["why"].drop_null().to_pylist()))

    def is_reusable(self, origin: int, cut_off: bool, bought_at: float, reply: bytes | None = None) -> bool:
        return self._why_replace(origin, cut_off, bought_at, reply) is None

    @property
    def columns_to_judge(self) -> tuple[str, ...]:
        return ("revision", "origin", "cut_off", "bought_at", *(["reply"] if self._retry_quarantined else []))

    def _to_replace(self, ids: list[bytes], stored: set[bytes]) -> dict[bytes, tuple[int, Why]]:
        """The revision that each replacement will have, and the reason for it."""
        named = {id for id in ids if id[:ROW_BYTES] in self.redo} if self.redo else set()
        for id in named:
            self.redo_not_found.pop(id[:ROW_BYTES], None)
        any_may_go = self._expiry is not None or self._cap_was_raised or self._retry_quarantined
        replaced = {}
        for piece in pieces(sorted(stored if any_may_go else stored & named)):
            for id, revision, *answer in self._answers.find(piece, *self.columns_to_judge).values():
                why = Why.REDO if id in named else self._why_replace(*answer)
                if why is not None:
                    replaced[id] = (revision + 1, why)
        return replaced

    def _why_replace(
        self, origin: int, cut_off: bool, bought_at: float, reply: bytes | None = None
    ) -> Why | None:
        if self._expiry is not None and bought_at <= self._expiry:
            return Why.EXPIRED
        if cut_off and self._cap_is_above(self._origins[origin].output_cap):
            return Why.RAISED_CAP
        if reply is not None and not self._batch.reader.is_usable(origin, reply):
            return Why.QUARANTINED
        return None

    def _cap_is_above(self, old: int | None) -> bool:
        """With no cap, the provider's own applies, and it may be above or below any other."""
        new = self._batch.builder.output_cap
        return new != old and (new is None or old is None or new > old)

    def _explain(self, todo: list[bytes], replaced: dict[bytes, tuple[int, Why]]) -> dict[bytes, Why]:
        if not self._origins:
            return dict.fromkeys(todo, Why.NEW_ROW)
        reasons = {id: replaced[id][1] for id in todo if id in replaced}
        failed = self._answers.find_failed_attempts([id for id in todo if id not in reasons])
        reasons |= dict.fromkeys(failed, Why.FAILED_BEFORE)
        untried = [id for id in todo if id not in reasons]
        for id, origin in zip(untried, self._answers.latest_origins(untried), strict=True):
            if origin is None:
                reasons[id] = Why.NEW_ROW
            elif self._origins[origin].definition == self._batch.definition_hash:
                reasons[id] = Why.CHANGED_ROW
            else:
                reasons[id] = Why.CHANGED_DEFINITION
        return reasons
