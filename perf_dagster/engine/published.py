"""The table that a deployment last published, as far as the store knows it."""

import pyarrow as pa

from perf_dagster.store.plans import Plan, Plans

ROW_COUNT = "published_rows"  # in the partition's state


class PublishedRows:
    def __init__(self, plans: Plans, plan: Plan | None) -> None:
        self.plan = plan
        self._plans = plans

    @property
    def count(self) -> int:
        if self.plan is None:
            return 0
        count: int | None = self._plans.state.get(ROW_COUNT)
        return self.plan.rows if count is None else count

    def rows_like(self, rows: pa.Table, shards: range) -> pa.Table | None:
        """Published plan rows, among them all that share a key with `rows`, which lie in these shards."""
        return self.plan and self._plans.contents(self.plan).rows_in(shards)
