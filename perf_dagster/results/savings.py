"""Says in words what `escalate` and `distill` did, from a verdict's entries."""

from collections.abc import Mapping
from typing import Any

from perf_dagster.results.amounts import counted, dollars


def describe_savings(entries: Mapping[str, Any]) -> str:
    """Each sentence starts with a space, so that it can follow another."""
    words = ""
    if "escalated" in entries:
        words += f" {counted(entries['escalated'], 'row')} escalated."
    if count := entries.get("escalated_in_vain"):
        words += f" The second model failed on {count:,} more, so their first answers stand."
    if count := entries.get("without_confidence"):
        words += (
            f" below_confidence could not judge {counted(count, 'row')}, for lack of token probabilities."
        )
    if entries.get("distilled") and entries["certified_agreement"]:
        words += (
            f" {counted(entries['distilled'], 'row')} distilled, with a certified agreement of "
            f"{entries['certified_agreement']:.2%}; {dollars(entries['saved_usd'])} saved."
        )
        words += f" Weakest labels in the audit: {entries['weakest_labels']}." * bool(
            entries["weakest_labels"]
        )
    elif entries.get("distilled") == 0:
        words += " No row is distilled: that takes enough new rows, and a classifier that passes its audit."
    return words
