"""Chooses the rows that share a request, and writes its prompt. No I/O."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from perf_dagster.engine.packing.fingerprints import counterpart, sample_fingerprint
from perf_dagster.engine.packing.frame import Wording, ids_for, pack_schema, shared_length, write_frame
from perf_dagster.engine.sending.rows import Call, Row
from perf_dagster.policy.row_state import RowState
from perf_dagster.records import Message, Problem, RequestSpec
from perf_dagster.store.answers import ROW_BYTES
from perf_dagster.store.submissions import Packing
from perf_dagster.wire.params import stated_cap

MAX_PACK_BYTES = 64_000  # of the rows' own text
ENTRY_TOKENS = 16  # around each answer in a reply
# Many models refuse a higher cap. A pack that reaches it keeps its whole answers.
MAX_PACK_OUTPUT_TOKENS = 16_000

NOT_IN_PACK = Problem("not_in_pack", "Its pack gave the row no usable answer. It has yet to be asked alone.")

_LOOK_AHEAD_PACKS = 4
_HAS_HAD_BAD_REPLY = (RowState.ASKED_AGAIN, RowState.LAST_TRY, RowState.FAILED_BEFORE)
_USER_TEXT = b'{"role":"user","content":"'
_decode_message = msgspec.json.Decoder(Message).decode


class Saving(NamedTuple):
    rows: int = 1  # in a request
    prompt_bytes: float = 0.0  # of each row; below 0 if the frame is longer than what the rows share


def can_pack(prompt: bytes) -> bool:
    """Whether its last message is the user's, and only text."""
    return prompt.startswith(_USER_TEXT, len(_head(prompt)))


def _head(prompt: bytes) -> bytes:
    """The messages before the last. Quotes within a text are escaped, so no text looks like a message."""
    return prompt[: prompt.rfind(b'{"role"')]


class Packer:
    def __init__(self, size: int, prompt: object, fingerprint: Callable[[bytes], bytes]) -> None:
        self.size = size
        self.template = Wording.of_template(prompt) if isinstance(prompt, str) else None
        self._fingerprint = fingerprint

    def spec(self, single: RequestSpec) -> RequestSpec:
        """The user's output cap is for one row."""
        row_cap = stated_cap(single)
        cap = row_cap and min(self.size * (row_cap + ENTRY_TOKENS), max(row_cap, MAX_PACK_OUTPUT_TOKENS))
        return replace(single, schema=pack_schema(single.schema), max_output_tokens=cap)

    def mark(self, row: Row) -> None:
        """The plan has said how the row is to be asked, by the fingerprint that it gave it."""
        single, own = self._fingerprint(row.prompt), row.id[ROW_BYTES:]
        if own == counterpart(single):
            row.packing = Packing.ALLOWED
        elif own == sample_fingerprint(single, self.size):
            row.packing = Packing.SAMPLE
        row.prompt_bytes = len(row.prompt)

    def take(self, rows: deque[Row]) -> Call:
        """The first row, with those near it that can share its request."""
        first = rows.popleft()
        call = [first]
        passed: list[Row] = []
        head, room = _head(first.prompt), MAX_PACK_BYTES - self._own_bytes(first, first)
        while (
            _may_share(first)
            and rows
            and len(call) < self.size
            and len(passed) < _LOOK_AHEAD_PACKS * self.size
        ):
            row = rows.popleft()
            is_alike = _may_share(row) and _head(row.prompt) == head and row.attempts == first.attempts
            if is_alike and (size := self._own_bytes(row, first)) <= room:
                call.append(row)
                room -= size
            else:
                passed.append(row)
        rows.extendleft(reversed(passed))
        return call

    def prompt(self, call: Sequence[Row]) -> bytes:
        head = _head(call[0].prompt)
        texts = [str(_decode_message(row.prompt[len(head) : -1]).content) for row in call]
        frame = write_frame(texts, ids_for([row.id for row in call]), self.template)
        return head + msgspec.json.encode(Message("user", frame)) + b"]"

    def saving(self, prompts: Sequence[bytes]) -> Saving:
        """Going by a pack of the first of these."""
        rows = (
            Row(b"%d" % n, 0, 0, "", packing=Packing.ALLOWED, prompt=p)
            for n, p in enumerate(prompts)
            if can_pack(p)
        )
        call = self.take(waiting) if (waiting := deque(rows)) else []
        if len(call) < 2:
            return Saving()
        return Saving(len(call), (sum(len(row.prompt) for row in call) - len(self.prompt(call))) / len(call))

    def _own_bytes(self, row: Row, first: Row) -> int:
        """About what the row adds to a pack. Without a template, the first is taken to be instructions."""
        if self.template:
            return len(row.prompt) - self.template.fixed_chars
        return len(row.prompt) - shared_length(row.prompt, first.prompt)


def _may_share(row: Row) -> bool:
    """A row that may be what spoils its pack goes alone."""
    is_suspect = row.last_cause == NOT_IN_PACK.cause or row.state in _HAS_HAD_BAD_REPLY or row.attempts > 1
    return row.packing is not Packing.NONE and not is_suspect
