"""Every state that a row can be in while it is sent, and every way from one to another.

Live calls and provider batches both follow this table. A failure is stored with the row's state, so
the table also says how a later job takes the row up.
"""

from enum import StrEnum
from typing import NamedTuple

from perf_dagster.records import Outcome


class RowState(StrEnum):
    # Still to be sent.
    NEW = "new"
    LOST_ONCE = "lost_once"  # one call was lost in an outage, and may have been billed
    FAILED_BEFORE = "failed_before"  # an earlier job had it refused, or got an unusable reply
    FAILING = "failing"  # its calls fail, unbilled, while other rows are answered
    LOSING = "losing"  # likewise, but the calls may be billed
    ASKED_AGAIN = "asked_again"  # it has had one empty or invalid reply
    LAST_TRY = "last_try"  # an earlier job paid for it in vain, so this one pays once at most
    # Ended, for this job.
    ANSWERED = "answered"
    REJECTED = "rejected"
    QUARANTINED = "quarantined"
    LOST = "lost"


class RowEvent(StrEnum):
    USABLE_REPLY = "usable_reply"
    INVALID_REPLY = "invalid_reply"  # empty or invalid: another may be better
    FINAL_REPLY = "final_reply"  # unusable, and not worth another: cut off, refused, or the last attempt
    NOT_IN_PACK = "not_in_pack"  # its pack gave it no usable answer, so it is asked alone
    REFUSED = "refused"  # the provider will not take this row
    FAILED = "failed"  # unbilled, while other rows were answered
    LOST = "lost"  # perhaps billed, while other rows were answered
    FAILED_IN_OUTAGE = "failed_in_outage"
    LOST_IN_OUTAGE = "lost_in_outage"


class RowAction(StrEnum):
    FINISH = "finish"
    RESEND = "resend"  # for free
    RETRY = "retry"  # if the job's pool and the row's attempts allow
    AWAIT_RECOVERY = "await_recovery"  # it must not be paid for again as a probe


class Transition(NamedTuple):
    state: RowState
    action: RowAction


_S, _E, _A = RowState, RowEvent, RowAction


def _from(state: RowState, special: dict[RowEvent, tuple[RowState, RowAction]]) -> dict[RowEvent, Transition]:
    usual = {
        _E.USABLE_REPLY: (_S.ANSWERED, _A.FINISH),
        _E.INVALID_REPLY: (_S.ASKED_AGAIN, _A.RETRY),
        _E.FINAL_REPLY: (_S.QUARANTINED, _A.FINISH),
        _E.NOT_IN_PACK: (state, _A.RESEND),
        _E.REFUSED: (_S.REJECTED, _A.FINISH),
        _E.FAILED: (state, _A.RETRY),
        _E.LOST: (_S.LOSING, _A.RETRY),
        _E.FAILED_IN_OUTAGE: (state, _A.RESEND),
        _E.LOST_IN_OUTAGE: (state, _A.AWAIT_RECOVERY),
    }
    return {event: Transition(*to) for event, to in (usual | special).items()}


_FIRST_FAILURE = {_E.FAILED: (_S.FAILING, _A.RETRY)}
_FIRST_LOSS = {_E.LOST_IN_OUTAGE: (_S.LOST_ONCE, _A.RESEND)}
_SECOND_REPLY = {_E.INVALID_REPLY: (_S.QUARANTINED, _A.FINISH)}

TRANSITIONS = {
    _S.NEW: _from(_S.NEW, _FIRST_FAILURE | _FIRST_LOSS),
    _S.LOST_ONCE: _from(_S.LOST_ONCE, _FIRST_FAILURE),
    _S.FAILED_BEFORE: _from(_S.FAILED_BEFORE, _FIRST_FAILURE | _FIRST_LOSS),
    _S.FAILING: _from(_S.FAILING, {}),
    _S.LOSING: _from(_S.LOSING, {}),
    _S.ASKED_AGAIN: _from(_S.ASKED_AGAIN, _SECOND_REPLY | {_E.LOST: (_S.ASKED_AGAIN, _A.RETRY)}),
    _S.LAST_TRY: _from(_S.LAST_TRY, _SECOND_REPLY | {_E.LOST: (_S.LOST, _A.FINISH)}),
}
"""An ended state has no entry."""

IN_NEXT_JOB = {state: state for state in TRANSITIONS} | {
    _S.REJECTED: _S.FAILED_BEFORE,
    _S.LOSING: _S.LAST_TRY,
    _S.LOST: _S.LAST_TRY,
    _S.ASKED_AGAIN: _S.LAST_TRY,
    _S.QUARANTINED: _S.LAST_TRY,
}
"""Where a later job starts with a row whose stored failure has this state."""

FAILURE_OUTCOMES = {
    _S.REJECTED: Outcome.PERMANENT,
    _S.QUARANTINED: Outcome.QUARANTINED,
    _S.ASKED_AGAIN: Outcome.QUARANTINED,
}
"""What the gate sees of a row that is left in this state. In any other, it is retryable."""

UNBLAMED = frozenset({_S.NEW, _S.LOST_ONCE})
"""Nothing is known against these rows, so their results show whether the job as a whole is sound."""

OUTAGE_WITNESSES = UNBLAMED | {_S.FAILED_BEFORE}
"""When these rows' calls fail, the provider may be down. The others are known to fail by themselves."""
