"""Reads the body of a successful call, within limits, whatever its bytes."""

import json
import re
from collections.abc import Sequence
from itertools import accumulate

import msgspec

from perf_dagster.records import Fault, FaultKind, Reply
from perf_dagster.wire.faults import MAX_ERROR_BYTES, CallError, unusable
from perf_dagster.wire.format import WireFormat

MAX_REPLY_DEPTH = 64

_TOO_DEEP = Fault(FaultKind.LOST, "reply_too_deep", f"The reply nests over {MAX_REPLY_DEPTH} levels deep.")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def read_replies(format: WireFormat, body: bytes, sizes: Sequence[int]) -> list[Reply] | Fault:
    """One reply for each prompt, or a fault, which may still hold secrets."""
    if _too_deep(body):
        return _TOO_DEEP
    try:
        try:
            return format.replies(body, sizes)
        except msgspec.DecodeError, UnicodeDecodeError:
            return format.replies(mended(body), sizes)
    except CallError as error:
        return error.fault
    except Exception as error:  # a user's format may raise anything, and the call was paid for
        reason = (
            error if isinstance(error, msgspec.DecodeError | json.JSONDecodeError) else type(error).__name__
        )
        text = body[:MAX_ERROR_BYTES].decode(errors="replace")
        return unusable(f"The reply is not in the {format.name} format ({reason}): {text}").fault


def _too_deep(body: bytes) -> bool:
    """A fixed limit, so that what is stored can be read again from however deep a stack."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in body else body
    structure = unescaped.translate(_AS_STEPS, _NOT_STRUCTURE)
    if structure.count(1) <= MAX_REPLY_DEPTH:
        return False
    steps = re.sub(rb'"[^"]*"?', b"", structure.replace(b'""', b""))
    return max(accumulate(memoryview(steps).cast("b")), default=0) > MAX_REPLY_DEPTH


def mended(body: bytes) -> bytes:
    """Valid JSON from a paid reply with half a character in its text, or NaN among its numbers."""
    value = json.loads(body.decode("utf-8-sig", "replace"), strict=False, parse_constant=lambda _: None)
    return re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False)).encode()
