"""All that differs between SQLite and PostgreSQL."""

import sqlalchemy as sa

from perf_dagster.store.dialects.base import Dialect, Rows, StoreError
from perf_dagster.store.dialects.sqlite import SQLite, sqlite_file

__all__ = ["Rows", "StoreError", "connect", "sqlite_file"]


def connect(url: sa.URL) -> Dialect:
    if url.get_backend_name() == "sqlite":
        return SQLite(url)
    from perf_dagster.store.dialects.postgresql import PostgreSQL  # slow to import

    return PostgreSQL(url)
