"""The names that tie a submission to its endpoint, its account and its rows."""

import hashlib
import re

from perf_dagster.engine.definition import short_hash
from perf_dagster.store.answers import ROW_BYTES
from perf_dagster.store.submissions import SubmittedRow
from perf_dagster.wire import Endpoint
from perf_dagster.wire.urls import masked


def endpoint_of(endpoint: Endpoint) -> str:
    """A path may hold a key, so what the label hides of it is told apart by a hash."""
    hidden = "" if endpoint.label == endpoint.identity else f" ({short_hash(endpoint.identity)})"
    return f"{endpoint.format.name} at {endpoint.label}{hidden}"


def is_endpoint(stored: str, endpoint: Endpoint) -> bool:
    """Store format 1 held the address whole."""
    return stored in (
        endpoint_of(endpoint),
        f"{endpoint.format.name} at {endpoint.endpoint_id or endpoint.address}",
    )


def shown_endpoint(stored: str) -> str:
    return re.sub(r"https?://\S+", lambda url: masked(url[0]), stored)


def account_of(endpoint: Endpoint, token: str) -> str:
    """Enough to notice that the key has changed, and too little to test a guess at it.

    Headers count too: they can hold the key, or choose the project.
    """
    key = endpoint.api_key if isinstance(endpoint.api_key, str) else ""
    return hashlib.sha256(f"{token}{key}{sorted(endpoint.headers.items())}".encode()).hexdigest()[:4]


def custom_id(token: str, row: SubmittedRow) -> str:
    """The hash of the row's key, within the 64 characters that providers take."""
    return f"{token}-{row.id[1:ROW_BYTES].hex()}"
