"""The resource that carries the store."""

# So that `inspect.signature`, and Dagster, can read annotations that name what is imported late.
from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from datetime import timedelta
from typing import TYPE_CHECKING, ClassVar

import dagster as dg
from pydantic import Field, PrivateAttr

from perf_dagster.assets.secrets import Masker, ResourceWithSecrets
from perf_dagster.policy import RetryBudget
from perf_dagster.records import DEFAULT_STORE_URL
from perf_dagster.wire.urls import MASK

if TYPE_CHECKING:
    from perf_dagster.store import IdempotencyStore, RetryLedger, Store


def _masked_store_url(url: str) -> str:
    """A password may hold any character, so nothing after a server's scheme is known to be safe."""
    if url.startswith("sqlite:///"):
        return url
    return f"postgresql://{MASK}" if url.startswith("postgres") else MASK


class BatchResource(ResourceWithSecrets):
    """Where answers, plans and retry ledgers are kept. Bind it to the resource key `batch`."""

    secret_fields: ClassVar[Mapping[str, Masker]] = {"store_url": _masked_store_url}

    store_url: str = Field(
        default=DEFAULT_STORE_URL,
        description="sqlite:///path for one machine, or postgresql://... for several.",
        repr=False,
    )

    _store: Store | None = PrivateAttr(default=None)
    _open: ExitStack = PrivateAttr(default_factory=ExitStack)

    def url(self) -> str:
        """`store_url`, read from its variable if it names one. It may hold a password."""
        return self.resolved().store_url

    def idempotency_store(self, name: str, window: timedelta | None = None) -> IdempotencyStore:
        """A durable record of done work for your own assets. Results expire after `window`, if given."""
        store = self._shared_store().idempotency_store(name, window)
        self._open.callback(store.close)
        return store

    def retry_ledger(self, job: str, budget: RetryBudget) -> RetryLedger:
        """One pool of retries for every step and process that names this job."""
        return self._shared_store().retry_ledger(job, budget)

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        self._open.close()
        self._store = None

    def _shared_store(self) -> Store:
        from perf_dagster.store import Store

        if self._store is None:
            self._store = self._open.enter_context(Store(self.url()))
        return self._store
