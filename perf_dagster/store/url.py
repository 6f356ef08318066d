"""Reads a store's URL."""

import sqlalchemy as sa

from perf_dagster.database_urls import parse_database_url
from perf_dagster.records import BatchError


def parse_url(url: str) -> sa.URL:
    parsed = parse_database_url(url, "store_url")
    if parsed is None or parsed.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise BatchError(
            "store_url must look like sqlite:///path/to.db or postgresql://user:password@host/name."
        )
    return parsed
