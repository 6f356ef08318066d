"""Shows how a plan differs from an earlier one: in its definition, and in one row's prompt."""

import json
from collections.abc import Mapping
from difflib import unified_diff
from itertools import zip_longest

import msgspec
import pyarrow as pa

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.records import Message
from perf_dagster.store.answers import STRIPES
from perf_dagster.store.plan_contents import PartKind, PlanContents
from perf_dagster.store.plans import Plans

DESCRIPTION = "description"  # in the batch's state: of the definition that was last published
SAMPLE_ROWS = 16
SAMPLE_BYTES = 2**20
CONTEXT_CHARS = 60  # of a prompt, on each side of its first difference


def describe(bound: BoundDefinition) -> dict[str, str]:
    """What decides a batch's requests and rows, as text."""
    definition = bound.definition
    parts = {
        "endpoint": bound.provider.endpoint.label,
        "model": bound.model,
        **definition.rows.identity,
        "system": definition.system,
        "params": dict(bound.params),
        "max_output_tokens": definition.max_output_tokens,
        "output": definition.schema,
        "pack": definition.pack,
    }
    return {name: _as_text(value) for name, value in parts.items() if value}


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return ", ".join(value)
    return json.dumps(value, indent=2, ensure_ascii=False).replace("\\n", "\n")


def last_description(plans: Plans) -> dict[str, str]:
    baseline = plans.baseline()
    return (baseline and baseline.summary.description) or plans.batch_state.get(DESCRIPTION) or {}


def definition_diff(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    """Blank if nothing differs, or if the earlier plan is of format 1 and describes nothing."""
    lines = []
    for name in dict.fromkeys([*before, *now] if before else []):
        old, new = (each[name].split("\n") if name in each else [] for each in (before, now))
        if changed := [line for line in unified_diff(old, new, n=2, lineterm="") if line[:2] != "@@"][2:]:
            lines += [f"{name}:", *changed]
    return "\n".join(lines)


def keep_samples(draft: PlanContents, rows: pa.Table) -> None:
    """Rows come in the order of their keys' hashes, so each plan samples much the same keys."""
    samples = rows.select(["id", "key", "prompt"]).filter(rows["prompt"].is_valid()).slice(0, SAMPLE_ROWS)
    while samples.nbytes > SAMPLE_BYTES and len(samples) > 1:
        samples = samples.slice(0, len(samples) // 2)
    draft.add(PartKind.SAMPLES, [(range(STRIPES), samples)])


def changed_prompt(before: PlanContents, now: PlanContents) -> str:
    """One sampled row whose prompt differs, or blank."""
    old, new = _sampled_prompts(before), _sampled_prompts(now)
    for key in (key for key in new if old.get(key, new[key]) != new[key]):
        same = next(at for at, (a, b) in enumerate(zip_longest(old[key], new[key])) if a != b)
        start, end = max(0, same - CONTEXT_CHARS), same + CONTEXT_CHARS
        was, is_now = (
            f"{'…' * (start > 0)}{p[start:end]}{'…' * (len(p) > end)}" for p in (old[key], new[key])
        )
        return f"The prompt of row {key!r} was {was!r}, and is now {is_now!r}."
    return ""


def _sampled_prompts(contents: PlanContents) -> dict[str, str]:
    return {
        row["key"]: "\n".join(
            str(each.content) for each in msgspec.json.decode(row["prompt"], type=list[Message])
        )
        for _, samples in contents.scan(PartKind.SAMPLES)
        for row in samples.to_pylist()
    }
