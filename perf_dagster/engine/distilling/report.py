"""What the gate says of a distilled table."""

from collections import Counter
from typing import Any

from perf_dagster.engine.distilling.labels import Audit, Standing
from perf_dagster.results.amounts import rounded

WEAKEST_LABELS = 5
OUTDATED = (
    "No audit covers the distilled rows any more: the table has shrunk, or the settings have changed. "
    "Run the buckets to audit them again."
)


def entries(standing: Standing, rows: int, replies: int, cost_usd: float | None) -> dict[str, Any]:
    """`rows` are the table's, and `cost_usd` is what the model's `replies` to them cost."""
    labels = _by_label(standing.audits)
    weak = [each for each in labels if each["agreed"] < each["audited"]][:WEAKEST_LABELS]
    is_certified = standing.holds and rows
    return {
        "distilled": standing.labelled,
        "certified_agreement": (rows - standing.most_disagreements) * 10_000 // rows / 10_000
        if is_certified
        else None,
        "saved_usd": None
        if cost_usd is None or not replies
        else rounded(cost_usd / replies * standing.labelled),
        "weakest_labels": ", ".join(
            f"{each['field']}={each['label']} ({each['agreed']} of {each['audited']})" for each in weak
        ),
        "agreement_by_label": labels,
    }


def _by_label(audits: list[Audit]) -> list[dict[str, Any]]:
    """The weakest first. Each is taken to have had two more rows that agreed, so one miss does not lead."""
    totals: dict[tuple[str, Any], Counter[str]] = {}
    for each in (each for audit in audits for each in audit.labels):
        counts = totals.setdefault((each.field, each.label), Counter())
        counts.update(distilled=each.distilled, audited=each.audited, agreed=each.agreed)
    labels = [{"field": field, "label": label, **counts} for (field, label), counts in totals.items()]
    return sorted(labels, key=lambda each: ((each["agreed"] + 2) / (each["audited"] + 2), each["audited"]))
