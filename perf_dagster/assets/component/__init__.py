"""A batch in defs.yaml."""

from perf_dagster.assets.component.component import LLMBatchComponent

__all__ = ["LLMBatchComponent"]
