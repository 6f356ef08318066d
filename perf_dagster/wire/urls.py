"""Base URLs: checked, in one spelling, and fit to show."""

import re
from itertools import pairwise
from urllib.parse import SplitResult, urlsplit

MASK = "********"

_DEFAULT_PORTS = {"http": 80, "https": 443}
# Nothing tells a key from a name in a path, so only the parts that providers document are shown.
_PUBLIC_SEGMENT = re.compile(
    r"(v\d{1,2}((alpha|beta)\d?)?|api|openai|anthropic|models|deployments|projects|locations|endpoints"
    r"|openapi|publishers|inference|compatible-mode)?"
)
_BEFORE_A_NAME = ("deployments", "projects", "locations")


def split(url: str) -> SplitResult | None:
    """None unless it is an http or https URL with a host."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in _DEFAULT_PORTS and parts.hostname and parts.port != 0 and " " not in url
    except ValueError:
        return None
    return parts if is_valid else None


def address(parts: SplitResult) -> str:
    """The URL in one spelling, without login or query string. It is hashed into fingerprints."""
    return _origin(parts) + parts.path.rstrip("/")


def is_among(url: str, *others: str | None) -> bool:
    """Whether one of the others has the same address, however it is spelt."""
    own, *theirs = (parts and address(parts) for parts in (split(each or "") for each in (url, *others)))
    return own is not None and own in theirs


def masked(url: str) -> str:
    """The URL less whatever might be a secret: its login, its query string and unknown parts of its path."""
    parts = split(url)
    # An @ past the host ends a password with a / or # in it, whose start was taken for the host.
    if parts is None or "@" in parts.path + parts.query + parts.fragment:
        return MASK
    hidden = private_segments(parts)
    path = "/".join(MASK if segment in hidden else segment for segment in parts.path.split("/"))
    origin = _origin(parts).replace("//", f"//{MASK}@") if "@" in parts.netloc else _origin(parts)
    return origin + path + (f"?{MASK}" if parts.query else "")


def private_segments(parts: SplitResult) -> list[str]:
    return [
        segment
        for before, segment in pairwise(parts.path.split("/"))
        if before not in _BEFORE_A_NAME and not _PUBLIC_SEGMENT.fullmatch(segment)
    ]


def _origin(parts: SplitResult) -> str:
    host = parts.hostname or ""
    host = f"[{host}]" if ":" in host else host
    port = "" if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}"
