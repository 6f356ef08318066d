"""Joins `Job` to the present sending code."""

from collections import ChainMap
from types import SimpleNamespace
from typing import Any


class Batch:
    def __init__(self, bound: Any, stored: Any, contents: Any) -> None:
        self._bound, self.stored, self.store = bound, stored, stored
        self.plans = SimpleNamespace(contents=lambda _: contents, keep_using=lambda *_: None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._bound, name)


def Step(bound: Any, stored: Any, contents: Any, *, job: str, period: str, buckets: Any) -> Any:
    from perf_dagster.engine.sending import step

    return step.Step(Batch(bound, stored, contents), contents, job, buckets)


class LedgerView:
    def __init__(self, ledger: Any) -> None:
        self._ledger = ledger

    def total(self) -> Any:
        total = self._ledger.total()
        return SimpleNamespace(cost_usd=None if total.unpriced else total.spent_usd)

    def by_bucket(self) -> Any:
        from perf_dagster.engine.sending.books import bucket_tallies

        return bucket_tallies(self._ledger)
