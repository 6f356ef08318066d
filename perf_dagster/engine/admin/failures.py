"""The failures table, as the gate last wrote it."""

from collections.abc import Iterator

import pyarrow as pa

from perf_dagster.inputs import to_frame
from perf_dagster.records import BatchError
from perf_dagster.results.outputs import TextOutput
from perf_dagster.results.overview import FailureGroup, Overview
from perf_dagster.store import StoredBatch
from perf_dagster.store.plan_contents import PartKind
from perf_dagster.store.plans import Plans


class LastFailures:
    def __init__(self, batch: StoredBatch, plans: Plans) -> None:
        last = plans.last_verdict()
        plan = next((plan for plan in plans.all() if last and plan.id == last.plan), None)
        if last is None or plan is None:
            raise BatchError(f"{batch.name} has no verdict yet. Materialize it first.")
        self.verdict = last.verdict
        self.at = last.at
        self._key_columns = plan.summary.key_columns
        self._contents = plans.contents(plan)

    def chunks(self) -> Iterator[pa.Table]:
        return (chunk for _, chunk in self._contents.scan(PartKind.FAILURES))

    def by_cause(self) -> list[FailureGroup]:
        overview = Overview(TextOutput())
        for chunk in self.chunks():
            keys = to_frame(chunk.select(self._key_columns)).itertuples(index=False)
            overview.add_failures([", ".join(map(str, key)) for key in keys], range(len(chunk)), chunk)
        return overview.failures
