"""Durable state, written once for SQLite and PostgreSQL."""

from perf_dagster.store.database import StoreError
from perf_dagster.store.idempotency import IdempotencyStore
from perf_dagster.store.retry_ledger import RetryLedger, RetrySnapshot
from perf_dagster.store.store import Store, StoredBatch

__all__ = [
    "IdempotencyStore",
    "RetryLedger",
    "RetrySnapshot",
    "Store",
    "StoreError",
    "StoredBatch",
]
