"""Both Batch APIs."""

from perf_dagster.testing.batches.desk import BatchDesk

__all__ = ["BatchDesk"]
