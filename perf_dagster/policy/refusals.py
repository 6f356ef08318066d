"""Tells rows that the provider refuses from a job that it refuses, by what the other rows get.

A status or a word in a message is only a first guess: a firewall answers one row with 403, and a
wrong parameter answers every row with 400.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from perf_dagster.policy.row_state import UNBLAMED, RowState
from perf_dagster.records import Fault, FaultKind

REFUSALS = (FaultKind.REJECTED, FaultKind.BAD_REQUEST, FaultKind.FATAL)
RUN_TO_STOP = 16
# Once a call has succeeded the job is likely sound, and a long job has long runs by chance.
RUN_TO_STOP_AFTER_SUCCESS = 64
REQUESTS_WITH_A_BAD_KEY = 24  # by all workers together
FEW_ROWS = 3  # that all fail alike say nothing about the provider
# Firewalls and content rules give these to single rows.
_MAY_BE_ONE_ROWS = {"forbidden", "not_found"}


def is_known_refusal(state: RowState, last_cause: str | None, fault: Fault) -> bool:
    """Whether a refusal is the row's own without a look at other rows, as on every later night."""
    if fault.kind is FaultKind.FATAL:
        return fault.cause == last_cause
    return state not in UNBLAMED or fault.cause == "cannot_encode"  # which no provider has seen


def blames_rows(
    faults: Sequence[Fault], *, too_many: bool, answered_now: bool, answered_before: bool
) -> bool:
    """Whether refusals that no success has followed are the rows' own fault, one fault a row.

    Other rows may have been answered in this job (`answered_now`) or an earlier one (`answered_before`).
    """
    if too_many:
        return False
    job_causes = {fault.cause for fault in faults if fault.kind is FaultKind.FATAL}
    if not job_causes:
        return answered_now or answered_before or len(faults) <= FEW_ROWS
    if len(faults) == 1:
        return answered_now or (answered_before and job_causes <= _MAY_BE_ONE_ROWS)
    return answered_now and job_causes <= _MAY_BE_ONE_ROWS


class _Refusal[T](NamedTuple):
    sent_at: float
    refused_at: float
    rows: list[T]
    fault: Fault


class Refusals[T]:
    """Holds each refused call until it is `blamed`, or the job turns out to be at fault."""

    def __init__(self, *, workers: int, tolerated_rate: float) -> None:
        """`tolerated_rate` is the share of rows, from 0.5 up, that may fail in a sound job."""
        self.blamed: list[tuple[list[T], Fault]] = []
        self._held: list[_Refusal[T]] = []
        self._run: list[_Refusal[T]] = []  # those sent since the last call that succeeded
        self._success_sent_at = -math.inf
        self._fatal_run = max(2, min(RUN_TO_STOP, REQUESTS_WITH_A_BAD_KEY // workers))
        # A run this many times as long is as unlikely at the tolerated rate as the usual one is at 0.5.
        self._scale = math.log(0.5) / math.log(min(tolerated_rate, 0.99))

    @property
    def undecided(self) -> bool:
        return bool(self._held)

    def may_send(self, in_flight: int) -> bool:
        """Until a call has succeeded, those in flight are expected to be refused too."""
        if not self._run:
            return True
        has_succeeded = self._success_sent_at > -math.inf
        if self._run[-1].fault.kind is FaultKind.FATAL:
            limit: float = RUN_TO_STOP if has_succeeded else self._fatal_run
        else:
            limit = self._scale * (RUN_TO_STOP_AFTER_SUCCESS if has_succeeded else RUN_TO_STOP)
        return len(self._run) + (0 if has_succeeded else in_flight) < limit

    def refused(self, now: float, sent_at: float, rows: list[T], fault: Fault) -> None:
        refusal = _Refusal(sent_at, now, rows, fault)
        self._held.append(refusal)
        if sent_at > self._success_sent_at:
            self._run.append(refusal)

    def succeeded(self, sent_at: float) -> None:
        """The job was sound when this call was sent, so the refusals before then were the rows'."""
        if sent_at > self._success_sent_at:
            self._success_sent_at = sent_at
            if self._run:
                self._run = [refusal for refusal in self._run if refusal.sent_at > sent_at]
            while self._held and self._held[0].refused_at <= sent_at:
                self.blamed.append(self._held.pop(0)[2:])

    def decide(self, *, answered_now: bool, answered_before: bool) -> list[Fault]:
        """For when no call is out and none will follow. Returns the run of refusals if it is the job's."""
        too_many = not self.may_send(0)
        if not too_many and any(len(refusal.rows) > 1 for refusal in self._held):
            # Their halves will tell more.
            self.blamed += [refusal[2:] for refusal in self._held if len(refusal.rows) > 1]
            self._held = [refusal for refusal in self._held if len(refusal.rows) == 1]
            return []
        faults = [refusal.fault for refusal in self._run if too_many or len(refusal.rows) == 1]
        answered_now = answered_now or self._success_sent_at > -math.inf
        if not blames_rows(
            faults, too_many=too_many, answered_now=answered_now, answered_before=answered_before
        ):
            return faults
        self.blamed += [refusal[2:] for refusal in self._held]
        self._held, self._run = [], []
        return []
