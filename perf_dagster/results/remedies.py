"""What a user can do about each kind of failure."""

from perf_dagster.records import Outcome
from perf_dagster.results.corrections import INVALID_CORRECTION
from perf_dagster.results.outputs import CUT_OFF, EMPTY, INVALID, REFUSED

_BY_CAUSE = {
    CUT_OFF: "Raise max_output_tokens and run again: only the rows that were cut off are sent.",
    INVALID: (
        "To buy new replies, run with retry_quarantined: true. "
        "If the replies were right, fix the output's validators instead, which costs nothing."
    ),
    EMPTY: "To buy new replies, run with retry_quarantined: true.",
    REFUSED: "Change these rows' text. To ask again as they are, run with retry_quarantined: true.",
}
_BY_OUTCOME = {
    Outcome.RETRYABLE: "Run the job again, from its plan: only the failed rows are sent.",
    Outcome.PERMANENT: "Fix these rows in the source, or raise max_failure_rate to publish without them.",
    Outcome.QUARANTINED: _BY_CAUSE[EMPTY],
}


def remedy(outcome: str, cause: str) -> str:
    if cause == INVALID_CORRECTION:
        return "Correct these rows' other fields too, so that the output model takes the whole answer."
    if outcome == Outcome.QUARANTINED and cause in _BY_CAUSE:
        return _BY_CAUSE[cause]
    return _BY_OUTCOME[Outcome(outcome)]
