"""Durable state, written once for SQLite and PostgreSQL."""

from perf_dagster.store.database import StoreError
from perf_dagster.store.idempotency import IdempotencyStore
from perf_dagster.store.ledger import RetryLedger, RetrySnapshot
from perf_dagster.store.store import DEFAULT_PATH, DEFAULT_URL, Store, StoredBatch

__all__ = [
    "DEFAULT_PATH",
    "DEFAULT_URL",
    "IdempotencyStore",
    "RetryLedger",
    "RetrySnapshot",
    "Store",
    "StoreError",
    "StoredBatch",
]
