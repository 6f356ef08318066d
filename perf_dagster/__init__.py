"""LLM batches as Dagster assets: durable, gated and fast."""

from typing import TYPE_CHECKING

from perf_dagster.assets.batches import LLMBatch, embedding_batch, llm_batch
from perf_dagster.assets.providers import AnthropicProvider, OpenAIProvider, Provider
from perf_dagster.assets.resource import BatchResource
from perf_dagster.inputs import Image, Pdf
from perf_dagster.policy import CommitPolicy, RetryBudget
from perf_dagster.records import BatchError

if TYPE_CHECKING:
    from perf_dagster.assets.component import LLMBatchComponent

__all__ = [
    "AnthropicProvider",
    "BatchError",
    "BatchResource",
    "CommitPolicy",
    "Image",
    "LLMBatch",
    "LLMBatchComponent",
    "OpenAIProvider",
    "Pdf",
    "Provider",
    "RetryBudget",
    "embedding_batch",
    "llm_batch",
]

if not TYPE_CHECKING:  # hidden from type checkers, which would then accept any name

    def __getattr__(name: str) -> type:
        """Only projects that use the component pay for building its models."""
        if name != "LLMBatchComponent":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from perf_dagster.assets.component import LLMBatchComponent

        return LLMBatchComponent

    def __dir__() -> list[str]:
        """How `dg` finds the component."""
        return sorted({*globals(), *__all__})
