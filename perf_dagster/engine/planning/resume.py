"""Sorts a plan's rows by what the store already has for them."""

import hashlib
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pyarrow as pa
from msgspec import Struct

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.options import PlanOptions
from perf_dagster.inputs import canonical_key
from perf_dagster.policy import IdempotencyLookup, plan_resume
from perf_dagster.results.outcomes import OutcomeReader
from perf_dagster.results.outputs import CUT_OFF, WORTH_ASKING_AGAIN
from perf_dagster.store import StoredBatch
from perf_dagster.store.answers import DISTILLED, ROW_BYTES, STRIPE_PREFIXES, answer_id, label_id
from perf_dagster.store.database import pieces
from perf_dagster.store.id_columns import ids_of
from perf_dagster.store.idempotency import DONE, FRESH, IN_FLIGHT
from perf_dagster.store.plan_contents import PartKind, PlanContents


class Why(StrEnum):
    NEW_ROW = "new_rows"
    CHANGED_ROW = "changed_rows"
    CHANGED_DEFINITION = "changed_definition"
    FAILED_BEFORE = "failed_before"
    EXPIRED = "expired"
    RAISED_CAP = "raised_output_cap"
    QUARANTINED = "retry_quarantined"
    REDO = "redo"
    REFRESH = "refresh"
    DISTILLED = "distilled_before"


class _Item(Struct, gc=False):
    key: bytes


@dataclass
class Sorted:
    rows: pa.Table  # with the `revision` that each row's answer must reach
    # Those with no such answer, with `why` (null if in flight) and the `earlier_origin` of a changed row.
    unanswered: pa.Table
    reused_ids: set[bytes]


class _Snapshot(dict[bytes, IdempotencyLookup]):
    def peek_many(self, ids: Sequence[bytes]) -> list[IdempotencyLookup]:
        return [self.get(id, FRESH) for id in ids]


class Resumption:
    def __init__(
        self,
        bound: BoundDefinition,
        stored: StoredBatch,
        reader: OutcomeReader,
        options: PlanOptions,
        being_sent: Sequence[PlanContents],
    ) -> None:
        self.reused = 0
        self.in_flight = 0
        self.why: Counter[Why] = Counter()
        self.replacements = hashlib.sha256()
        self.redo = {answer_id(key, b""): key for key in map(canonical_key, options.redo)}
        self.redo_not_found = dict(self.redo)
        self.refreshed: set[bytes] = set()
        self._bound = bound
        self._reader = reader
        self._answers = stored.answers
        self._origins = self._answers.origins()
        self._retry_quarantined = options.retry_quarantined
        window = bound.definition.window
        self._expiry = None if window is None else stored.db.clock() - window.total_seconds()
        self._cap_was_raised = any(self._cap_is_above(origin.output_cap) for origin in self._origins.values())
        self._being_sent = being_sent
        self._claimed = stored.claimed_scopes()
        submissions = stored.submissions
        self.submitted = {row.id for submission in submissions.open() for row in submissions.rows(submission)}

    def sort(self, stripes: range, rows: pa.Table) -> Sorted:
        all_ids = ids_of(rows)
        ids = ids_of(rows.filter(rows["cause"].is_null())) if rows["prompt"].null_count else all_ids
        stored = self._answers.existing(ids) if self._origins else set()
        replaced = self._to_replace(all_ids, stored)
        labelled = self._labelled(ids, stored)
        replaced |= {id: (1, Why.REDO) for id in labelled if id[:ROW_BYTES] in self.redo}
        if self._bound.definition.distill:
            stored |= {id for id, bought_at in labelled.items() if not self.has_expired(bought_at)}
        stored -= replaced.keys()
        done = stored | self._renewed_in_vain(replaced)
        in_flight = self._in_flight(stripes).intersection(ids) - done
        snapshot = _Snapshot(dict.fromkeys(done, DONE) | dict.fromkeys(in_flight, IN_FLIGHT))
        resume = plan_resume(map(_Item, ids), snapshot)
        self.reused += resume.reused
        self.in_flight += resume.in_flight
        reasons, earlier_origins = self._explain([item.key for item in resume.todo], replaced, labelled)
        self.why.update(reasons.values())

        # Rows in flight keep their requests too: their sender may die.
        indexes = [index for index, id in enumerate(all_ids) if id in reasons or id in in_flight]
        wanted = [all_ids[index] for index in indexes]
        revisions = np.zeros(len(rows), np.int32)
        for index, id in enumerate(all_ids) if replaced else ():
            if id in replaced:
                revisions[index] = replaced[id][0]
                self.replacements.update(id + revisions[index].tobytes())
        rows = rows.append_column("revision", pa.array(revisions))
        unanswered = (
            (rows if len(indexes) == len(rows) else rows.take(pa.array(indexes, pa.int64())))
            .append_column("why", pa.array(map(reasons.get, wanted), pa.string()))
            .append_column("earlier_origin", pa.array(map(earlier_origins.get, wanted), pa.int64()))
        )
        return Sorted(rows, unanswered, stored)

    def _labelled(self, ids: list[bytes], stored: set[bytes]) -> dict[bytes, float]:
        """The unanswered rows that a classifier has labelled, and when."""
        if all(origin.model != DISTILLED for origin in self._origins.values()):
            return {}
        labels = self._answers.find([label_id(id) for id in ids if id not in stored], "bought_at")
        return {label_id(id): bought_at for id, bought_at in labels.values()}

    def _in_flight(self, stripes: range) -> set[bytes]:
        """The requests that are out in a provider's batch, or in stripes that a live step has claimed."""
        claimed = (
            range(stripe, stripe + 1) for stripe in stripes if STRIPE_PREFIXES[stripe] in self._claimed
        )
        return self.submitted.union(
            *(
                ids_of(requests)
                for stripe in claimed
                for plan in self._being_sent
                for _, requests in plan.scan(PartKind.REQUESTS, stripe)
            )
        )

    def discount(self, rows: pa.Table) -> None:
        """These unanswered rows turn out to need no request of their own."""
        self.in_flight -= rows["why"].null_count
        self.why.subtract(map(Why, rows["why"].drop_null().to_pylist()))

    def has_expired(self, bought_at: float) -> bool:
        return self._expiry is not None and bought_at <= self._expiry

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
        asked = dict.fromkeys(stored & self.refreshed, Why.REFRESH) | dict.fromkeys(stored & named, Why.REDO)
        replaced = {}
        for piece in pieces(sorted(stored if any_may_go else asked)):
            for id, revision, *answer in self._answers.find(piece, *self.columns_to_judge).values():
                why = asked.get(id) or self._why_replace(*answer)
                if why is not None:
                    replaced[id] = (revision + 1, why)
        return replaced

    def _renewed_in_vain(self, replaced: dict[bytes, tuple[int, Why]]) -> set[bytes]:
        """Expired rows whose renewal was cut off or refused. Such a reply is not bought again unasked."""
        expired = [id for id, (_, why) in replaced.items() if why is Why.EXPIRED]
        failures = {} if self._retry_quarantined else self._answers.find_failed_attempts(expired)
        return {
            id
            for id, failure in failures.items()
            if failure.origin is not None
            and failure.revision >= replaced[id][0]
            and failure.cause not in WORTH_ASKING_AGAIN
            and self.is_reusable(failure.origin, failure.cause == CUT_OFF, failure.failed_at)
        }

    def _why_replace(
        self, origin: int, cut_off: bool, bought_at: float, reply: bytes | None = None
    ) -> Why | None:
        if self.has_expired(bought_at):
            return Why.EXPIRED
        if cut_off and self._cap_is_above(self._origins[origin].output_cap):
            return Why.RAISED_CAP
        if reply is not None and not self._reader.is_usable(origin, reply):
            return Why.QUARANTINED
        return None

    def _cap_is_above(self, old: int | None) -> bool:
        """With no cap, the provider's own applies, and it may be above or below any other."""
        new = self._bound.builder.output_cap
        return new != old and (new is None or old is None or new > old)

    def _explain(
        self, todo: list[bytes], replaced: dict[bytes, tuple[int, Why]], labelled: Container[bytes]
    ) -> tuple[dict[bytes, Why], dict[bytes, int]]:
        """Why each row is to be sent and, if its request has changed, the origin of its last answer."""
        if not self._origins:
            return dict.fromkeys(todo, Why.NEW_ROW), {}
        reasons = {id: Why.DISTILLED for id in todo if id in labelled}
        reasons |= {id: replaced[id][1] for id in todo if id in replaced}
        reasons |= dict.fromkeys(self.refreshed.intersection(todo), Why.REFRESH)
        failed = self._answers.find_failed_attempts([id for id in todo if id not in reasons])
        reasons |= dict.fromkeys(failed, Why.FAILED_BEFORE)
        untried = [id for id in todo if id not in reasons]
        earlier_origins = {}
        for id, origin in zip(untried, self._answers.latest_origins(untried), strict=True):
            if origin is None:
                reasons[id] = Why.NEW_ROW
            elif id[:ROW_BYTES] in self.redo:
                reasons[id] = Why.REDO
            else:
                is_same_definition = self._origins[origin].definition == self._bound.definition_hash
                reasons[id] = Why.CHANGED_ROW if is_same_definition else Why.CHANGED_DEFINITION
                earlier_origins[id] = origin
        return reasons, earlier_origins
