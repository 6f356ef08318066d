"""From a URL to a connection. No message holds the password."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

import sqlalchemy as sa

from perf_dagster.database_urls import parse_database_url, safe_name
from perf_dagster.records import BatchError
from perf_dagster.warehouse.connection import Connection, StreamError

_EXTRAS = {"postgresql": "postgres", "postgres": "postgres", "duckdb": "duckdb"}


def check_url(url: str) -> None:
    """A variable may be set only where the batch runs, so it is read later."""
    if not hasattr(url, "env_var_name"):
        _parse(url)


def name_of(url: str) -> str:
    return safe_name(_parse(url))


@contextmanager
def connect(url: str, purpose: str, *, read_only: bool = False) -> Iterator[Connection]:
    """`purpose` completes the message "Cannot ...", as in "read the query"."""
    parsed = _parse(url)
    failure = f"Cannot {purpose} at {safe_name(parsed)}"
    with closing(_open(parsed, failure, read_only)) as connection:
        try:
            yield connection
        except (connection.error, StreamError) as error:
            raise BatchError(f"{failure}: {str(error).strip()}") from error


def _open(url: sa.URL, failure: str, read_only: bool) -> Connection:
    extra = _EXTRAS[url.get_backend_name()]
    try:
        if extra == "duckdb":
            from perf_dagster.warehouse.duckdb import DuckDbConnection

            return DuckDbConnection(url, read_only)
        from perf_dagster.warehouse.postgres import PostgresConnection

        return PostgresConnection(url, read_only)
    except ImportError:
        reason = f"the driver is missing. Run pip install 'perf-dagster[{extra}]'."
    except Exception as error:  # each driver has its own
        reason = str(error).strip()
    options = url.normalized_query.items()
    secrets = [value for name, values in options if "password" in name or "token" in name for value in values]
    for secret in filter(None, [url.password, *secrets]):
        reason = reason.replace(secret, "***")
    raise BatchError(f"{failure}: {reason}")  # outside `except`, or Dagster would show the driver's error too


def _parse(url: str) -> sa.URL:
    if variable := getattr(url, "env_var_name", None):
        url = os.environ.get(variable, "")
        if not url:
            raise BatchError(
                f"The environment variable {variable} is not set. Set it to the warehouse's URL."
            )
    parsed = parse_database_url(url, "The warehouse's URL") if isinstance(url, str) else None
    if parsed is None or parsed.get_backend_name() not in _EXTRAS:
        raise BatchError(
            "The warehouse's URL must look like postgresql://user:password@host/name or duckdb:///file. "
            "For another database, read it in an asset and write it with its IO manager."
        )
    if parsed.get_backend_name() == "duckdb" and (parsed.database or ":memory:").startswith(":memory:"):
        raise BatchError("A DuckDB in memory is gone when its step ends. Name a file, as in duckdb:///file.")
    return parsed
