"""Both Batch APIs."""

from perf_dagster.testing.batches.routes import BatchRoutes

__all__ = ["BatchRoutes"]
