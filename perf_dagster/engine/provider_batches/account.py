"""Tells whether a submission was made with the endpoint and the key that we have now."""

import hashlib

from perf_dagster.wire import Endpoint


def endpoint_of(endpoint: Endpoint) -> str:
    return f"{endpoint.format.name} at {endpoint.identity}"


def account_of(endpoint: Endpoint, token: str) -> str:
    """Enough to notice that the key has changed, and too little to test a guess at it."""
    key = endpoint.api_key if isinstance(endpoint.api_key, str) else ""
    return hashlib.sha256(f"{token}{key}".encode()).hexdigest()[:4]


def scope_of(token: str) -> bytes:
    return f"submission:{token}".encode()
