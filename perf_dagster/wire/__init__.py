"""Speaks to providers: builds requests, sends them, and classifies and prices what comes back."""

from perf_dagster.wire.batches import BatchCallError, BatchClient, BatchStatus, Found, batch_client
from perf_dagster.wire.builder import RequestBuilder
from perf_dagster.wire.caller import Caller
from perf_dagster.wire.endpoint import Endpoint
from perf_dagster.wire.faults import CallError
from perf_dagster.wire.format import Request, Signer, WireFormat
from perf_dagster.wire.formats import (
    ANTHROPIC_MESSAGES,
    FORMATS,
    OPENAI_CHAT,
    OPENAI_EMBEDDINGS,
    OPENAI_RESPONSES,
    unknown_format,
)
from perf_dagster.wire.params import CAP_PARAMS
from perf_dagster.wire.pricer import Pricer
from perf_dagster.wire.schemas import canonical_schema
from perf_dagster.wire.server import Server

__all__ = [
    "ANTHROPIC_MESSAGES",
    "CAP_PARAMS",
    "FORMATS",
    "OPENAI_CHAT",
    "OPENAI_EMBEDDINGS",
    "OPENAI_RESPONSES",
    "BatchCallError",
    "BatchClient",
    "BatchStatus",
    "CallError",
    "Caller",
    "Endpoint",
    "Found",
    "Pricer",
    "Request",
    "RequestBuilder",
    "Server",
    "Signer",
    "WireFormat",
    "batch_client",
    "canonical_schema",
    "unknown_format",
]
