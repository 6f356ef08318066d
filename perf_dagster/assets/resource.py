"""The resource that carries the store."""

from contextlib import ExitStack
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import Field, PrivateAttr

from perf_dagster.policy import RetryBudget

if TYPE_CHECKING:
    from perf_dagster.store import IdempotencyStore, RetryLedger, Store

DEFAULT_STORE_URL = "sqlite:///.perf_dagster/store.db"

SECRET: dict[str, Any] = {"dagster__is_secret": True}


class BatchResource(dg.ConfigurableResource["BatchResource"]):
    """Where answers, plans and retry ledgers are kept. Bind it to the resource key `batch`."""

    store_url: str = Field(
        default=DEFAULT_STORE_URL,
        description="sqlite:///path for one machine, or postgresql://... for several.",
        repr=False,
        json_schema_extra=SECRET,
    )

    _store: "Store | None" = PrivateAttr(default=None)
    _open: ExitStack = PrivateAttr(default_factory=ExitStack)

    def idempotency_store(self, name: str, window: timedelta | None = None) -> "IdempotencyStore":
        """A durable record of done work for your own assets. Results expire after `window`, if given."""
        store = self._shared_store().idempotency_store(name, window)
        self._open.callback(store.close)
        return store

    def retry_ledger(self, job: str, budget: RetryBudget) -> "RetryLedger":
        """One pool of retries for every step and process that names this job."""
        return self._shared_store().retry_ledger(job, budget)

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        self._open.close()
        self._store = None

    def _shared_store(self) -> "Store":
        from perf_dagster.store import Store

        if self._store is None:
            self._store = self._open.enter_context(Store(self.store_url))
        return self._store
