"""`dedupe`: of the rows with one request, one is sent and its duplicates get copies of the answer."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from perf_dagster.engine.packing.fingerprints import counterpart
from perf_dagster.engine.planning.resume import Resumption
from perf_dagster.engine.spill import Spill
from perf_dagster.store.answers import ID_BYTES, ROW_BYTES, STRIPES, Answers
from perf_dagster.store.id_columns import id_bytes, ids_of
from perf_dagster.store.plan_contents import Duplicate, PlanContents

GROUP_ROWS = 20_000
GROUP_BYTES = 16 * 2**20


class Duplicates:
    def __init__(self, answers: Answers, draft: PlanContents, resumption: Resumption, *, packs: bool) -> None:
        self.count = 0
        self._packs = packs
        self._answers = answers
        self._draft = draft
        self._resumption = resumption

    def leave_out(self, unanswered: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Record the duplicates among the rows, and pass the others on."""
        with Spill() as by_request, Spill() as stored, Spill() as by_stripe:
            for rows in unanswered:
                by_request.add(rows, id_bytes(rows)[:, ROW_BYTES])
            for number, (groups, rows) in enumerate(by_request.ranges(rows=GROUP_ROWS, size=GROUP_BYTES)):
                if number == 0:
                    self._gather_answers(stored)
                senders = self._senders(rows, [table for group in groups for table in stored.group(group)])
                by_stripe.add(senders, id_bytes(senders)[:, 0])
            for _, rows in by_stripe.ranges(rows=GROUP_ROWS, size=GROUP_BYTES):
                yield rows.sort_by("id")

    def _gather_answers(self, stored: Spill) -> None:
        resumption = self._resumption
        for stripe in range(STRIPES):
            usable = [
                (id, revision)
                for id, revision, *answer in self._answers.in_stripe(stripe, *resumption.columns_to_judge)
                if id[:ROW_BYTES] not in resumption.redo and resumption.is_reusable(*answer)
            ]
            if usable:
                ids, revisions = zip(*usable, strict=True)
                table = pa.table({"id": pa.array(ids, pa.binary(ID_BYTES)), "revision": revisions})
                stored.add(table, [id[ROW_BYTES] for id in ids])

    def _senders(self, rows: pa.Table, stored: list[pa.Table]) -> pa.Table:
        answered = {id[ROW_BYTES:]: (id, revision) for table in stored for id, revision in _revisions(table)}
        if self._packs:  # a single answer serves a packed row too
            answered = {counterpart(request): source for request, source in answered.items()} | answered
        sent: dict[bytes, tuple[bytes, int]] = {}
        sends = np.zeros(len(rows), bool)
        duplicates: list[Duplicate] = []
        # A row that is out in a provider's batch is being paid for, so it comes first. Then renewals:
        # an unusable reply to one is kept apart, and so is never copied over another's old answer.
        submitted = self._resumption.submitted
        in_order = sorted(
            enumerate(_revisions(rows)), key=lambda row: (row[1][0] not in submitted, -row[1][1])
        )
        for index, (id, revision) in in_order:
            request = id[ROW_BYTES:]
            # A row whose answer is being replaced wants a new one, not a copy of another old one.
            source = (answered.get(request) if revision == 0 else None) or sent.get(request)
            if source is None or (revision and not source[1]):
                sent[request] = (id, revision)
                sends[index] = True
            else:
                duplicates.append(Duplicate(id, revision, *source))
        self._draft.add_duplicates(duplicates)
        self.count += len(duplicates)
        self._resumption.discount(rows.filter(~sends))
        return rows.filter(sends)


def _revisions(table: pa.Table) -> Iterator[tuple[bytes, int]]:
    return zip(ids_of(table), table["revision"].to_pylist(), strict=True)
