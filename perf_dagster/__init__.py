"""LLM batches as Dagster assets: durable, gated and fast."""

from perf_dagster.assets.batches import LLMBatch, embedding_batch, llm_batch
from perf_dagster.assets.providers import AnthropicProvider, OpenAIProvider, Provider
from perf_dagster.assets.resource import BatchResource
from perf_dagster.inputs import Image, Pdf
from perf_dagster.policy import CommitPolicy, RetryBudget
from perf_dagster.records import BatchError

__all__ = [
    "AnthropicProvider",
    "BatchError",
    "BatchResource",
    "CommitPolicy",
    "Image",
    "LLMBatch",
    "OpenAIProvider",
    "Pdf",
    "Provider",
    "RetryBudget",
    "embedding_batch",
    "llm_batch",
]
