"""Reads a database's URL. No message quotes it, since it may hold a password."""

import re
from contextlib import suppress

import sqlalchemy as sa

from perf_dagster.records import BatchError

# A "?" may also be part of a password, so the query starts only at an option that libpq knows.
_QUERY = re.compile(
    r"(?=\?(?:application_name|channel_binding|client_encoding|connect_timeout|dbname|gss\w+|host|hostaddr"
    r"|keepalives\w*|options|passfile|password|port|service|ssl\w+|target_session_attrs|user)=)"
)


def parse_database_url(url: str, option: str) -> sa.URL | None:
    """None if it is no URL. `option` is how a message names it."""
    url = url.strip()
    escaped = url if url.startswith(("sqlite", "duckdb")) else _escape_at_signs(url, option)
    # The parser's own error quotes the URL. Dagster shows even an error that `from None` hides.
    with suppress(sa.exc.ArgumentError, ValueError):
        return sa.make_url(escaped)
    return None


def safe_name(url: sa.URL) -> str:
    return url.set(query={}).render_as_string(hide_password=True)


def _escape_at_signs(url: str, option: str) -> str:
    """SQLAlchemy ends a password at its first "@", and would take the rest for a host to connect to."""
    address, *query = _QUERY.split(url, maxsplit=1)
    credentials, at, place = address.rpartition("@")
    if "/" in credentials.partition("@")[2]:
        raise BatchError(
            f"{option} has several '@', and it is not clear where the password ends. In the password, "
            "write '@' as %40 and '/' as %2F."
        )
    return credentials.replace("@", "%40") + at + place + "".join(query).replace("@", "%40")
