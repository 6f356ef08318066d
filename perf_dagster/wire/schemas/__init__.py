"""JSON Schemas, as each provider wants them and as fingerprints hash them. None is edited in place."""

from perf_dagster.wire.schemas.anthropic import anthropic_schema
from perf_dagster.wire.schemas.canonical import canonical_schema
from perf_dagster.wire.schemas.openai import check_openai_limits, openai_schema

__all__ = ["anthropic_schema", "canonical_schema", "check_openai_limits", "openai_schema"]
