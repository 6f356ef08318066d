"""The providers' Batch APIs, behind one interface."""

from perf_dagster.records import BatchError, RequestSpec
from perf_dagster.wire.batches.anthropic import AnthropicBatches
from perf_dagster.wire.batches.client import BatchCallError, BatchClient, BatchStatus, Found
from perf_dagster.wire.batches.openai import OpenAIBatches
from perf_dagster.wire.endpoint import Endpoint
from perf_dagster.wire.formats.anthropic_messages import AnthropicMessages
from perf_dagster.wire.formats.openai_base import OpenAIFormat

__all__ = ["BatchCallError", "BatchClient", "BatchStatus", "Found", "batch_client"]


def batch_client(endpoint: Endpoint, spec: RequestSpec) -> BatchClient:
    if isinstance(endpoint.format, OpenAIFormat):
        return OpenAIBatches(endpoint, spec)
    if isinstance(endpoint.format, AnthropicMessages):
        return AnthropicBatches(endpoint, spec)
    raise BatchError(f'The {endpoint.format.name} format has no Batch API. Use delivery="live".')
