"""A batch in defs.yaml."""

import warnings

with warnings.catch_warnings():
    # Dagster calls `model()` on the class, where a field of that name does not hide it.
    warnings.filterwarnings("ignore", 'Field name "model" .* shadows an attribute')
    from perf_dagster.assets.component.component import LLMBatchComponent

__all__ = ["LLMBatchComponent"]
