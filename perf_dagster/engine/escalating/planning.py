"""Gives each row of a plan its request to the second model, and counts those that are picked already."""

import hashlib
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.escalating.picks import SECOND_ID, SECOND_REVISION, Picker
from perf_dagster.engine.options import PlanOptions
from perf_dagster.engine.planning.estimate import Estimate, Estimator
from perf_dagster.engine.planning.requests import RequestWriter
from perf_dagster.engine.planning.resume import Resumption
from perf_dagster.engine.planning.scan import NO_REQUEST
from perf_dagster.results.outcomes import OutcomeReader
from perf_dagster.store import StoredBatch
from perf_dagster.store.answers import ROW_BYTES
from perf_dagster.store.database import ROWS_PER_STATEMENT
from perf_dagster.store.id_columns import ids_of

ROWS_TO_GO_BY = 30  # answered rows, before their share of picks is taken for that of the others
GUESSED_SHARES = np.array([0, 0.25, 1])  # low, likely and high


class EscalationPlanner:
    """`on_again` gets the picked rows that were escalated before, under another request."""

    def __init__(
        self,
        second: BoundDefinition,
        picker: Picker,
        stored: StoredBatch,
        reader: OutcomeReader,
        options: PlanOptions,
        on_again: Callable[[pa.Table], None],
    ) -> None:
        self.to_send = 0
        self._second = second
        self._picker = picker
        self._answers = stored.answers
        self._on_again = on_again
        self._resumption = Resumption(second, stored, reader, options, [])
        self._estimator = Estimator(second, stored.answers, reader)
        self._kept = hashlib.sha256()
        self._answered = self._picked = 0

    @property
    def digest(self) -> str:
        return self._resumption.replacements.hexdigest() + self._kept.hexdigest()

    def add(self, stripes: range, rows: pa.Table, earlier: pa.Table | None) -> pa.Table:
        """`earlier` are the published rows, if their answers are to be kept."""
        fingerprint = self._second.fingerprint
        ids = [
            id[:ROW_BYTES] + (NO_REQUEST if prompt is None else fingerprint(prompt))
            for id, prompt in zip(ids_of(rows), rows["prompt"].to_pylist(), strict=True)
        ]
        if earlier is not None and SECOND_ID in earlier.column_names:
            self._keep(ids, earlier[SECOND_ID].take(pc.index_in(rows["id"], earlier["id"])).to_pylist())
        seconds = rows.drop_columns("revision").set_column(0, "id", pa.array(ids, rows["id"].type))
        found = self._resumption.sort(stripes, seconds)
        self._estimator.sample(found.rows, found.reused_ids)
        rows = rows.append_column(SECOND_ID, seconds["id"]).append_column(
            SECOND_REVISION, found.rows["revision"]
        )
        for start in range(0, len(rows), ROWS_PER_STATEMENT):
            self._count(rows.slice(start, ROWS_PER_STATEMENT), found.unanswered)
        return rows

    def estimate(self, prompts: RequestWriter, first_to_send: int) -> Estimate:
        shares = GUESSED_SHARES
        if self._answered >= ROWS_TO_GO_BY:
            share = self._picked / self._answered
            shares = np.clip(share + np.array([-1, 0, 1]) / np.sqrt(self._answered), 0, 1)
        rows = self.to_send + first_to_send * shares
        basis = f"{rows[1]:,.0f} rows for {self._second.model}"
        basis += ", which is a guess" * (bool(first_to_send) and self._answered < ROWS_TO_GO_BY)
        return self._estimator.estimate(prompts).scaled(rows / max(1, prompts.rows), basis)

    def _keep(self, ids: list[bytes], older_ids: list[bytes | None]) -> None:
        """A row that keeps its first answer keeps its second too."""
        older = {id: old for id, old in zip(ids, older_ids, strict=True) if old not in (None, id)}
        stored = self._answers.existing([*older, *filter(None, older.values())])
        for index, id in enumerate(ids):
            if (
                (old := older.get(id)) in stored
                and id not in stored
                and id[:ROW_BYTES] not in self._resumption.redo
            ):
                ids[index] = old
                self._kept.update(old)

    def _count(self, rows: pa.Table, unanswered: pa.Table) -> None:
        picked, answered = self._picker.picked(rows)
        self._answered += answered
        self._picked += len(picked)
        places = pc.index_in(picked[SECOND_ID], unanswered["id"])
        wanted, first_ids = (
            unanswered.take(places.drop_null()),
            picked["id"].filter(places.is_valid()).to_pylist(),
        )
        self.to_send += len(wanted)
        # Every picked row has an answer to another request, its first. Only a later one is bought again.
        firsts = self._answers.find(first_ids, "origin")
        origins = pa.array([firsts[id].origin for id in first_ids], pa.int64())
        self._on_again(wanted.filter(pc.greater(wanted["earlier_origin"], origins)))
