"""Counts what the verdict rests on, as a plan's outcomes go by."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.results.outcomes import Outcomes
from perf_dagster.results.outputs import Output
from perf_dagster.results.overview import Overview
from perf_dagster.results.tables import POSITION


class Census:
    def __init__(self, output: Output) -> None:
        self.overview = Overview(output)
        self.new = 0  # rows whose requests the published table does not have
        self.new_failed = 0
        self.still_failing = 0  # rows that an upserted table already has among its failures
        self.old_keys = 0  # rows whose keys it does have
        self.unpriced = 0
        self.bought_by: Counter[str | None] = Counter()
        self.notes: Counter[str] = Counter()  # on rows that were escalated or distilled
        self.pending_buckets: set[int] = set()
        self.failed_buckets: set[int] = set()
        self.unanswered_stripes: set[int] = set()
        self.vector_lengths: Counter[int] = Counter()
        self._failed_before: pa.ChunkedArray | None = None
        self._vectors = output.fields[0].name if output.embeds else None

    def compare(self, rows: pa.Table, published: pa.Table | None) -> pa.ChunkedArray:
        """Count these plan rows against the published ones, and return the positions of the new."""
        new = rows["position"]
        if published is not None:
            new = new.filter(pc.invert(pc.is_in(rows["id"], published["id"])))
            self.old_keys += pc.sum(pc.is_in(rows["key"], published["key"]), min_count=0).as_py()
            if "failed" in published.column_names:
                self._failed_before = published["id"].filter(published["failed"])
        self.new += len(new)
        return new

    def add(self, rows: pa.Table, outcomes: Outcomes, new_positions: pa.ChunkedArray) -> None:
        self.unpriced += outcomes.unpriced
        self.bought_by += outcomes.bought_by
        self.notes += outcomes.notes
        self.overview.add_answers(outcomes.answers)
        if len(outcomes.failures):
            positions = outcomes.failures[POSITION.name]
            failed = rows.take(pc.index_in(positions, rows["position"]))
            self.new_failed += pc.sum(pc.is_in(positions, new_positions)).as_py()
            if self._failed_before is not None:
                self.still_failing += pc.sum(pc.is_in(failed["id"], self._failed_before)).as_py()
            self.failed_buckets.update(failed["bucket"].to_pylist())
            self.overview.add_failures(failed["key"].to_pylist(), positions.to_pylist(), outcomes.failures)
        if outcomes.unanswered:
            self.unanswered_stripes.update(id[0] for id in rows["id"].take(outcomes.unanswered).to_pylist())
        if outcomes.pending:
            self.pending_buckets.update(rows["bucket"].take(outcomes.pending).to_pylist())
        if self._vectors:
            self.vector_lengths.update(pc.list_value_length(outcomes.answers[self._vectors]).to_pylist())
