"""Runs the procedure on a plan: its rounds are the job's, and its labels go into the store."""

import hashlib
import tempfile
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.distilling import inputs
from perf_dagster.engine.distilling.classifier import Answer
from perf_dagster.engine.distilling.features import MAX_ROWS, Features, Rows
from perf_dagster.engine.distilling.labels import (
    LABEL_ID,
    LabelAudit,
    discard_labels,
    is_whole_table,
    labels_of,
    save_labels,
    shared_state,
    standing_of,
)
from perf_dagster.engine.distilling.option import Distill
from perf_dagster.engine.distilling.procedure import FEWEST_ROWS, Distillation, Distilled
from perf_dagster.engine.escalating.sending import escalate, escalate_buckets
from perf_dagster.engine.rounds import Rounds, in_buckets
from perf_dagster.records import BatchError
from perf_dagster.results.corrections import COLUMN as CORRECTION
from perf_dagster.results.extraction import read_json
from perf_dagster.results.outputs import ModelOutput
from perf_dagster.results.tables import POSITION
from perf_dagster.store.answers import ROW_BYTES
from perf_dagster.store.id_columns import id_bytes, ids_of
from perf_dagster.store.leases import Lease
from perf_dagster.store.plan_contents import PartKind
from perf_dagster.store.plans import Plan

POLL_S = 0.5


class Distiller:
    def __init__(self, rounds: Rounds, distill: Distill, plan: Plan) -> None:
        bound = rounds.job.bound
        assert isinstance(bound.definition.output, ModelOutput)
        self._bound = bound
        self._output = bound.definition.output
        self._distill = distill
        self._store = rounds.job.store
        self._rounds = rounds
        self._plan = plan
        self._stored = rounds.stored
        self._round = 0
        self._examples: dict[Answer, pa.Table] = {}  # a row that the model gave each answer

    def run(self, buckets: Collection[int]) -> None:
        """Give each row of these buckets an outcome or a label."""
        if not self._plan.rows:
            return
        with self._alone() as lease:
            before = standing_of(self._plan, self._bound, self._stored, self._rounds.contents)
            if not before.holds:
                discard_labels(self._stored.answers, self._rounds.contents)
            # A job that follows a crash starts from the same answers, and so asks for the same rows.
            state, name = shared_state(self._stored), f"started:{self._plan.digest}"
            start = state.get(name)
            if start is None:
                state.set(name, start := max(self._stored.answers.origins(), default=0))
            renewed, answered, new, labelled = self._sort_rows(buckets, start)
            self._buy(renewed)
            escalate(self._rounds, [in_buckets(answered, buckets)])
            if len(new) < FEWEST_ROWS:
                self._buy(new)
            else:
                known = answered.slice(0, MAX_ROWS)
                others = labelled + len(renewed) + len(answered) - len(known)
                spent = before.most_disagreements if before.holds and is_whole_table(self._plan) else 0
                self._distil(new, known, others, spent, lease)
            if self._bound.definition.dedupe:
                self._buy(self._labelled_duplicates(buckets))
                escalate_buckets(self._rounds, buckets)  # a duplicate may get its answer outside any round
            state.set(name, None)

    def _labelled_duplicates(self, buckets: Collection[int]) -> pa.Table:
        """Labelled rows whose request the model has answered for another row. Their copies are free."""
        answers = self._stored.answers
        answered: set[bytes] = set()
        for _, rows in self._rounds.contents.scan(PartKind.ROWS):
            answered.update(id[ROW_BYTES:] for id in answers.existing(ids_of(rows)))
        found = []
        for _, rows in self._rounds.contents.scan(PartKind.ROWS):
            rows = _without_corrections(rows.filter([id[ROW_BYTES:] in answered for id in ids_of(rows)]))
            found.append(in_buckets(rows.take(pa.array(labels_of(answers, rows), pa.int64())), buckets))
        return pa.concat_tables(found)

    def _sort_rows(self, buckets: Collection[int], start: int) -> tuple[pa.Table, pa.Table, pa.Table, int]:
        """Rows to be bought again, rows answered before the start, new rows, and how many have labels."""
        renewed, answered, new, labelled = [], [], [], 0
        for _, rows in self._rounds.contents.scan(PartKind.ROWS):
            rows = _without_corrections(rows.filter(rows["cause"].is_null()))
            stored = self._stored.answers.find(ids := ids_of(rows), "origin")
            is_renewed = rows["revision"].to_numpy() > 0
            is_old = np.array([id in stored and stored[id].origin <= start for id in ids], bool)
            is_new = ~is_renewed & ~is_old
            labels = list(labels_of(self._stored.answers, rows))
            is_new[labels] = False
            labelled += len(labels)
            renewed.append(in_buckets(rows.filter(is_renewed), buckets))
            answered.append(rows.filter(is_old & ~is_renewed))
            new.append(in_buckets(rows.filter(is_new), buckets))
        return pa.concat_tables(renewed), pa.concat_tables(answered), pa.concat_tables(new), labelled

    def _distil(self, new: pa.Table, known: pa.Table, other_rows: int, spent: int, lease: Lease) -> None:
        both = pa.concat_tables([known, new]).combine_chunks()
        order = pc.sort_indices(both["id"]).to_numpy()
        rows, known_at = both.take(order), np.flatnonzero(order < len(known))
        seed = hashlib.sha256(id_bytes(new)[:, :ROW_BYTES].tobytes()).digest()
        del both

        def buy(some: Rows) -> list[Answer | None]:
            self._buy(chosen := rows.take(some))
            self._rounds.report("Distilling: training the classifier.")
            return self._read(chosen)

        with tempfile.TemporaryFile(prefix="perf-dagster-") as file:
            distilled = Distillation(
                self._features(rows, file),
                dict(zip(known_at.tolist(), self._read(rows.take(known_at)), strict=True)),
                buy,
                agreement=self._distill.agreement,
                confidence=self._distill.confidence,
                seed=int.from_bytes(seed),
                other_rows=other_rows,
                spent=spent,
            ).run()
        # The retry pool has grown since the first rounds, so rows that failed there may get another try.
        was_asked = order >= len(known)
        was_asked[distilled.rows] = False
        self._buy(rows.filter(was_asked))
        if not self._stored.db.write(lease.renew_if_ours):
            raise BatchError(
                "This run stalled, and another may have taken over. Run it again: no answer is lost."
            )
        if len(distilled.rows):
            texts = list(map(self._text_of, distilled.answers))
            by_id = np.argsort(distilled.rows)
            ids = rows[LABEL_ID].take(distilled.rows[by_id]).to_pylist()
            labels = zip(ids, map(texts.__getitem__, distilled.codes[by_id]), strict=True)
            save_labels(
                self._bound, self._stored, labels, distilled.most_disagreements, self._by_label(distilled)
            )
            self._rounds.report(f"{len(ids):,} rows distilled.", done=len(ids))

    def _features(self, rows: pa.Table, file: IO[bytes]) -> Features:
        if self._distill.features is None:
            return inputs.from_prompts(self._rounds, rows, file)
        return inputs.from_embeddings(self._store.batch(self._distill.features), rows, file)

    def _buy(self, rows: pa.Table) -> None:
        self._round += bool(len(rows))
        self._rounds.send(self._bound, rows, f"Distilling: round {self._round}.")
        escalate(self._rounds, [rows])

    def _read(self, rows: pa.Table) -> list[Answer | None]:
        found: dict[int, Answer] = {}
        for piece in self._rounds.reader.pieces(rows):
            table = self._rounds.reader.read(piece).answers
            answers = zip(*(table[name].to_pylist() for name in self._output.labels), strict=True)
            found.update(zip(table[POSITION.name].to_pylist(), answers, strict=True))
        in_order = list(map(found.get, rows["position"].to_pylist()))
        for index, answer in enumerate(in_order):
            if answer is not None and answer not in self._examples:
                self._examples[answer] = rows.take([index])
        return in_order

    def _text_of(self, answer: Answer) -> str:
        """The JSON of a reply that gave this answer. Like any reply, it is validated at each gate."""

        def valid(text: str, document: object) -> str:
            self._output.reader.parse(text, document)
            return text

        [id] = self._rounds.reader.answer_ids(self._examples[answer])
        stored = self._stored.answers.find([id], "origin", "reply")[id]
        return read_json(str(self._rounds.reader.reply(stored.origin, stored.reply).content), valid)

    def _by_label(self, distilled: Distilled) -> list[LabelAudit]:
        counts = np.bincount(distilled.codes, minlength=len(distilled.answers)).tolist()
        report = []
        for at, field in enumerate(self._output.labels):
            given: Counter[Any] = Counter()
            for answer, count in zip(distilled.answers, counts, strict=True):
                given[answer[at]] += count
            audited = Counter(model[at] for model, _ in distilled.audit)
            agreed = Counter(model[at] for model, ours in distilled.audit if model[at] == ours[at])
            report += [
                LabelAudit(field, label, given[label], audited[label], agreed[label]) for label in given
            ]
        return report

    @contextmanager
    def _alone(self) -> Iterator[Lease]:
        """Two runs would each buy their own rounds. The second waits, and then finds the labels."""
        with Lease(self._stored.db) as lease:
            while not lease.claim(self._stored.id, [f"distill:{self._rounds.job.partition.key}".encode()]):
                if lease.lost:
                    raise BatchError("This run stalled while it waited for another to distil. Run it again.")
                self._rounds.report("Waiting for another run, which is distilling this batch.")
                time.sleep(POLL_S)
            yield lease


def _without_corrections(rows: pa.Table) -> pa.Table:
    """The audit is of what the model says, so it must not see corrections."""
    return rows.select([name for name in rows.column_names if name not in ("inputs", CORRECTION)])
