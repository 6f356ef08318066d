"""What a provider's headers say about its limits."""

import math
import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz

from perf_dagster.records import StatedLimits

_LIMIT_HEADERS = {
    "requests": ("x-ratelimit-limit-requests", "anthropic-ratelimit-requests-limit"),
    "tokens": (
        "x-ratelimit-limit-tokens",
        "x-ratelimit-limit-project-tokens",
        "anthropic-ratelimit-tokens-limit",
    ),
    "input_tokens": ("anthropic-ratelimit-input-tokens-limit",),
    "output_tokens": ("anthropic-ratelimit-output-tokens-limit",),
}


def stated_limits(header: Callable[[str], str | None]) -> StatedLimits | None:
    """The tightest of each kind of limit. Azure's -1 for "not stated" is no limit."""
    limits = {}
    for kind, names in _LIMIT_HEADERS.items():
        if stated := [limit for name in names if (limit := _per_minute(header, name))]:
            limits[kind] = min(stated)
    # Anthropic's "tokens" repeats whichever of its limits is tightest just then: it is a limit on
    # the sum only where it differs from both.
    if limits.get("tokens") in (limits.get("input_tokens"), limits.get("output_tokens")):
        limits.pop("tokens", None)
    return StatedLimits(**limits) if limits else None


def _per_minute(header: Callable[[str], str | None], name: str) -> float | None:
    limit = _number(header(name))
    if not limit or not name.startswith("x-ratelimit-limit-"):
        return limit
    # Azure states the period. A day's allowance is no pace: it may all be used in a minute.
    period_s = _number(header(name.replace("-limit-", "-renewalperiod-"))) or 60
    return limit * 60 / period_s if period_s <= 60 else None


def retry_after_s(header: Callable[[str], str | None]) -> float | None:
    if (milliseconds := _number(header("retry-after-ms"))) is not None:
        return milliseconds / 1000
    text = header("retry-after")
    if (seconds := _number(text)) is not None:
        return seconds
    try:
        date = parsedate_tz(text)
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except ValueError, OverflowError:
        return None


def _number(text: str | None) -> float | None:
    try:
        number = float(text) if text else math.nan
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None
