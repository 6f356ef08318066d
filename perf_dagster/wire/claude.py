"""What a Claude model's name says about it, however a cloud or a gateway spells the name."""

import re
from collections.abc import Mapping
from typing import Any

from perf_dagster.records import BatchError, RequestSpec

ANSWER_CAP = 4096
THINKING_CAP = 32_000
DEEP_THINKING_CAP = 64_000  # for the two highest efforts

# claude-sonnet-4-5-20250929, us.anthropic.claude-opus-5, anthropic/claude-opus-4.7, claude-3-5-haiku
_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")


def is_claude(model: str) -> bool:
    return "claude" in model.lower()


def version(model: str) -> tuple[int, int]:
    """(0, 0) if the name states none."""
    found = _VERSION.search(model.lower())
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def default_cap(spec: RequestSpec) -> int:
    """Thinking counts towards the cap, and a reply that it fills is billed and holds no answer."""
    thinking = _mapping(spec.params.get("thinking"))
    if isinstance(budget := thinking.get("budget_tokens"), int):
        return ANSWER_CAP + budget
    if thinking.get("type", "adaptive" if version(spec.model) >= (5, 0) else "disabled") == "disabled":
        return ANSWER_CAP
    effort = _mapping(spec.params.get("output_config")).get("effort")
    return DEEP_THINKING_CAP if effort in ("xhigh", "max") else THINKING_CAP


def check_thinking(spec: RequestSpec) -> None:
    budget = _mapping(spec.params.get("thinking")).get("budget_tokens")
    if budget is not None and version(spec.model) >= (4, 7):
        raise BatchError(
            f"{spec.model} refuses budget_tokens. In params, set thinking to {{'type': 'adaptive'}}, "
            "and how much it thinks with output_config, such as {'effort': 'low'}."
        )
    if isinstance(budget, int) and spec.max_output_tokens is not None and spec.max_output_tokens <= budget:
        raise BatchError(
            f"max_output_tokens ({spec.max_output_tokens:,}) includes thinking, "
            f"so it must be above budget_tokens ({budget:,})."
        )


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
