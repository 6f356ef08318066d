"""Makes a provider's words fit to show: no secrets, one line, and short."""

import base64
import json
import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

from perf_dagster.wire.server import Server
from perf_dagster.wire.urls import private_segments

MAX_MESSAGE_CHARS = 600
_SHORT_SECRET_CHARS = 8
_MASK = "[hidden]"
_PARTLY_MASKED_KEY = r"\bsk-[\w*.-]{6,}[\w*]"


def redact(message: str, server: Server, tokens: Iterable[str] = ()) -> str:
    secrets = {spelling for secret in [*_secrets(server), *tokens] for spelling in _spellings(secret)}
    patterns = [_pattern(secret) for secret in sorted(secrets, key=len, reverse=True) if secret]
    # Cutting comes last, or it could leave half of a key in sight.
    message = re.sub("|".join([*patterns, _PARTLY_MASKED_KEY]), _MASK, message)
    message = " ".join(re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", " ", message).split())
    return message if len(message) <= MAX_MESSAGE_CHARS else message[: MAX_MESSAGE_CHARS - 3] + "..."


def _secrets(server: Server) -> list[str]:
    url = server.parts
    secrets = [url.query, *(pair.partition("=")[2] for pair in url.query.split("&"))]
    # A 404 often quotes the path, and a key may be part of it.
    secrets += private_segments(url)
    if url.username or url.password:
        login = unquote(f"{url.username}:{url.password or ''}")
        secrets += [url.password or url.username or "", base64.b64encode(login.encode()).decode()]
    for value in server.headers.values():
        secrets += [value, value.strip().rpartition(" ")[2]]  # also the token of "Bearer token"
    if isinstance(server.api_key, str):
        secrets.append(server.api_key)
    return secrets


def _spellings(secret: str) -> set[str]:
    secret = secret.strip()
    escaped = json.dumps(secret)[1:-1]
    return {secret, unquote(secret), quote(secret, safe=""), escaped, escaped.replace("/", r"\/")}


def _pattern(secret: str) -> str:
    # A stand-in key such as "x" must not blank every x in the message.
    escaped = re.escape(secret)
    return escaped if len(secret) >= _SHORT_SECRET_CHARS else rf"(?<![^\W_]){escaped}(?![^\W_])"
