"""The names that tie a submission to its endpoint, its account, its claim and its rows."""

import hashlib

from perf_dagster.store.answers import ROW_BYTES
from perf_dagster.store.submissions import SubmittedRow
from perf_dagster.wire import Endpoint


def endpoint_of(endpoint: Endpoint) -> str:
    return f"{endpoint.format.name} at {endpoint.identity}"


def account_of(endpoint: Endpoint, token: str) -> str:
    """Enough to notice that the key has changed, and too little to test a guess at it.

    Headers count too: they can hold the key, or choose the project.
    """
    key = endpoint.api_key if isinstance(endpoint.api_key, str) else ""
    return hashlib.sha256(f"{token}{key}{sorted(endpoint.headers.items())}".encode()).hexdigest()[:4]


def scope_of(token: str) -> bytes:
    return f"submission:{token}".encode()


def custom_id(token: str, row: SubmittedRow) -> str:
    """The hash of the row's key, within the 64 characters that providers take."""
    return f"{token}-{row.id[1:ROW_BYTES].hex()}"
