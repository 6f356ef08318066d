"""Shows each of a batch's checks as a Dagster asset check of its own."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from perf_dagster.assets import markdown
from perf_dagster.assets.layout import Layout
from perf_dagster.assets.run_config import steps_for
from perf_dagster.engine.checks.check import CheckResult, Evidence, not_evaluated


def check_results(
    layout: Layout, period: str, results: Mapping[str, CheckResult]
) -> Iterator[dg.AssetCheckResult]:
    for check in layout.definition.all_checks:
        result = results.get(check.name) or not_evaluated("the plan cannot be published.")
        is_error = result.evaluated and not result.warn_only
        description, metadata = _shown(result, shows_rows=layout.definition.previews)
        yield dg.AssetCheckResult(
            check_name=check.name,
            asset_key=layout.key,
            passed=result.passed,
            severity=dg.AssetCheckSeverity.ERROR if is_error else dg.AssetCheckSeverity.WARN,
            description=description + steps_for(result.reason, layout, period),
            metadata=metadata,
        )


def _shown(result: CheckResult, *, shows_rows: bool) -> tuple[str, dict[str, Any]]:
    metadata = dict(result.metadata)
    for name, evidence in result.evidence.items():
        if evidence.rows and (shows_rows or not evidence.quotes_rows):
            metadata[name] = _table(evidence)
    error = ""
    if result.error and shows_rows:
        error = markdown.prose(result.error)
        metadata["traceback"] = dg.MetadataValue.md(markdown.block(result.traceback))
    elif result.error:
        print(result.traceback, file=sys.stderr)
        error = "The error may quote rows, and previews is off, so it is on the step's stderr."
    return " ".join(filter(None, [result.detail, markdown.prose(result.reason), error])), metadata


def _table(evidence: Evidence) -> dg.MetadataValue[Any]:
    rest = f"{len(evidence.rows)} of {evidence.total:,} shown.\n\n" * (len(evidence.rows) < evidence.total)
    return dg.MetadataValue.md(rest + markdown.table(evidence.header, evidence.rows))
