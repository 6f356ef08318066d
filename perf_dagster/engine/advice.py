"""The plan's options, as the engine's messages name them: "run with accept_rebuy: true".

That is how run config spells them. Dagster's steps add where they go, and `run` spells them as keywords.
"""

import re
from dataclasses import fields

from perf_dagster.engine.options import PlanOptions

_NAMES = "|".join(option.name for option in fields(PlanOptions))
_SETTING = re.compile(rf"(?<=with )({_NAMES}): (?:true|\[(\w+)\])")


def advised_config(message: str) -> str:
    """The settings that a message advises, as one line of YAML; empty if there are none."""
    items: dict[str, list[str]] = {}
    # The advice is in the last paragraph. Those before it may quote a prompt.
    for name, item in dict.fromkeys(_SETTING.findall(message.rpartition("\n\n")[2])):
        items.setdefault(name, []).append(item)
    return ", ".join(
        f"{name}: [{', '.join(listed)}]" if any(listed) else f"{name}: true" for name, listed in items.items()
    )


def as_keywords(message: str) -> str:
    return _SETTING.sub(lambda found: f"{found[1]}={[found[2]] if found[2] else True}", message)
