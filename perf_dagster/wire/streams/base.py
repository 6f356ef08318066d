"""What all streams share: server-sent events, the limits of size, and the joining of pieces of text."""

import json
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Iterator
from io import StringIO
from typing import Any

from perf_dagster.records import Fault, FaultKind
from perf_dagster.wire.faults import CallError, unusable
from perf_dagster.wire.http import MAX_REPLY_BYTES, TOO_LARGE

type Json = dict[str, Any]

MAX_STREAM_BYTES = 8 * MAX_REPLY_BYTES  # each token comes wrapped in a few hundred bytes
_MEASURE_EVERY_BYTES = MAX_REPLY_BYTES // 4

_BROKEN_OFF = Fault(FaultKind.LOST, "connection", "The streamed reply broke off before its end.")


class ReplyStream(ABC):
    """One call's stream. A subclass needs `on_event`, `reply` and `is_whole`."""

    fields = b'"stream":true'  # what a request adds to ask for a stream

    def __init__(self) -> None:
        self.closed = False  # the server has sent its last event
        self._received_bytes = 0
        self._next_measure = MAX_REPLY_BYTES
        self._partial_line = bytearray()
        self._data = bytearray()

    def request(self, url: str, body: bytes) -> tuple[str, bytes]:
        """The streamed form of a call."""
        return url, b"%b,%b}" % (body[:-1], self.fields)

    def payloads(self, chunk: bytes) -> Iterator[bytes]:
        """The data of each event that this chunk completes."""
        whole, newline, rest = chunk.rpartition(b"\n")
        if newline:
            lines = (self._partial_line + whole + newline).removeprefix(BOM_UTF8).splitlines()
            self._partial_line.clear()
            for line in lines:
                if line.startswith(b"data:"):
                    self._data += line[5:] + b"\n"
                elif not line:
                    if payload := bytes(self._data).strip():
                        yield payload
                    self._data.clear()
        self._partial_line += rest
        if len(self._partial_line) + len(self._data) > MAX_REPLY_BYTES:
            raise CallError(TOO_LARGE)

    @abstractmethod
    def on_event(self, event: Json) -> None: ...

    @abstractmethod
    def reply(self) -> Json:
        """The reply so far."""

    @abstractmethod
    def is_whole(self) -> bool:
        """Whether the provider has said how the reply ended."""

    def feed(self, chunk: bytes) -> None:
        self._received_bytes += len(chunk)
        for payload in self.payloads(chunk):
            self._take(payload)
        if self._received_bytes > self._next_measure:
            self._next_measure = self._received_bytes + _MEASURE_EVERY_BYTES
            self._encoded()

    def finish(self) -> bytes:
        if self._data or self._partial_line.rstrip().endswith((b"}", b"[DONE]")):
            self.feed(b"\n\n")  # some servers leave out the last empty line
        if not self.is_whole():
            # A proxy may close a stream in good order after its own source broke off.
            raise (
                unusable("The stream gave no reason for its end.") if self.closed else CallError(_BROKEN_OFF)
            )
        return self._encoded()

    def _take(self, payload: bytes) -> None:
        if payload == b"[DONE]":
            self.closed = True
            return
        try:
            # Unlike msgspec, json takes the half of a character whose other half is in the next event.
            self.on_event(json.loads(payload.decode(errors="replace"), strict=False))
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            # The event is not quoted: cut short, it could show a part of a secret.
            raise unusable("The stream holds an event that is not in this API's format.") from None

    def _encoded(self) -> bytes:
        text = json.dumps(self.reply(), ensure_ascii=False, separators=(",", ":"), default=StringIO.getvalue)
        body = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
        if len(body) > MAX_REPLY_BYTES or self._received_bytes > MAX_STREAM_BYTES:
            raise CallError(TOO_LARGE)
        return body


def append(target: Json, name: str, piece: str | list[Any]) -> None:
    """Adds to a text or a list, in time that does not grow with what is there."""
    so_far = target.get(name)
    if isinstance(piece, list):
        if isinstance(so_far, list):
            so_far.extend(piece)
        else:  # Mistral's text turns into a list of parts once the model starts to think
            target[name] = [so_far, *piece] if so_far else piece
    elif isinstance(so_far, list):
        so_far.append(piece)
    else:
        if not isinstance(so_far, StringIO):
            target[name] = StringIO(newline="")
            target[name].write(so_far or "")
        target[name].write(piece)


def update(target: Json, changes: Json) -> None:
    """A later event's null does not erase what an earlier one said."""
    target.update((name, value) for name, value in changes.items() if value is not None or name not in target)
