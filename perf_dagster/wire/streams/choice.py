"""Decides which calls are streamed.

A stream keeps a slow call's connection busy, so that no timeout on the way cuts it. It costs more CPU,
and not every server gives one, so short calls go without.
"""

import re
from collections.abc import Mapping
from typing import Any

from perf_dagster.records import Fault, FaultKind, Reply

LONG_OUTPUT_TOKENS = 4096  # a minute's writing, which is as long as many gateways wait
SLOW_CALL_S = 20.0
CUTS_IN_A_ROW = 3  # these suggest a gateway that waits less than SLOW_CALL_S

_LOW_EFFORTS = (None, "none", "minimal", "low")
_NAMES_STREAMING = re.compile(r"\bstream|WithResponseStream", re.IGNORECASE)


class StreamChoice:
    def __init__(self, params: Mapping[str, Any], output_cap: int | None, timeout_s: float) -> None:
        self._allowed = "stream" not in params  # where it can only be false
        self._looks_long = output_cap > LONG_OUTPUT_TOKENS if output_cap else _reasons_at_length(params)
        self._slow_s = min(SLOW_CALL_S, timeout_s / 2)
        self._was_slow = False
        self._has_worked = False
        self._cuts_in_a_row = 0  # of unstreamed calls
        self._cut: set[int] = set()  # hashes of the bodies whose calls got no reply

    def streams(self, body: bytes) -> bool:
        may_be_long = self._looks_long or self._was_slow or (bool(self._cut) and hash(body) in self._cut)
        return self._allowed and may_be_long

    def may_be_refusal(self, status: int, fault: Fault) -> bool:
        """Whether a streamed call that was turned away, unbilled, is worth sending again unstreamed."""
        if self._has_worked or fault.kind in (FaultKind.THROTTLED, FaultKind.TIMEOUT, FaultKind.LOST):
            return False
        unexplained = fault.kind is FaultKind.BAD_REQUEST or status == 501
        return unexplained or bool(_NAMES_STREAMING.search(fault.message))

    def note_refused(self) -> None:
        """The server took unstreamed what it had turned away streamed."""
        self._allowed = self._has_worked

    def note(self, body: bytes, streamed: bool, outcome: list[Reply] | Fault, took_s: float) -> None:
        if isinstance(outcome, Fault):
            if streamed and outcome.cause == "unreadable_reply":
                self._allowed = self._has_worked
            elif outcome.kind in (FaultKind.TIMEOUT, FaultKind.LOST):
                self._cut.add(hash(body))
                self._cuts_in_a_row += not streamed
        elif streamed:
            self._has_worked = True
            if outcome[0].usage is None:  # unstreamed, this server may say what a call cost
                self._looks_long = False
        else:
            self._cuts_in_a_row = 0
        self._was_slow |= took_s >= self._slow_s or self._cuts_in_a_row >= CUTS_IN_A_ROW


def _reasons_at_length(params: Mapping[str, Any]) -> bool:
    reasoning = params.get("reasoning")
    effort = reasoning.get("effort") if isinstance(reasoning, Mapping) else params.get("reasoning_effort")
    return effort not in _LOW_EFFORTS
