"""The providers' Batch APIs, behind one interface."""

from perf_dagster.wire.batches.client import BatchCallError, BatchClient, BatchStatus, Found, batch_client

__all__ = ["BatchCallError", "BatchClient", "BatchStatus", "Found", "batch_client"]
