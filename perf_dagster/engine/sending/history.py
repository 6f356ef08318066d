"""What the store already knows about rows: their failures, and the replies that a renewal would replace."""

from collections.abc import Sequence
from enum import IntEnum

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.sending.rows import Row
from perf_dagster.policy.row_state import IN_NEXT_JOB, TRANSITIONS, RowState
from perf_dagster.records import Problem
from perf_dagster.results.outputs import INVALID
from perf_dagster.store.answers import Answers, FailedAttempt, label_id
from perf_dagster.wire import FORMATS


class Worth(IntEnum):
    """A reply is never replaced by one of less worth."""

    NONE = 0  # empty, cut off or refused
    INVALID = 1  # a fixed validator may yet accept it
    USABLE = 2

    @classmethod
    def of(cls, judged: object) -> Worth:
        if not isinstance(judged, Problem):
            return cls.USABLE
        return cls.INVALID if judged.cause == INVALID else cls.NONE


class History:
    """Its methods read the store, so they run off the event loop."""

    def __init__(self, bound: BoundDefinition, answers: Answers, job: str) -> None:
        self._format = bound.provider.endpoint.format
        self._judge = bound.definition.output.judge
        self._max_attempts = bound.definition.retries.max_attempts
        self._definition = bound.definition_hash
        self._answers = answers
        self._origins = answers.origins()
        self._job = job

    def has_answers(self) -> bool:
        """Whether the provider has ever answered a request of this definition."""
        return self._answers.any_bought_by(self._definition)

    def failures(self, rows: Sequence[Row]) -> dict[bytes, FailedAttempt]:
        """A row that this job has yet to ask again is moved on to that revision."""
        failures = self._answers.find_failed_attempts([row.id for row in rows])
        for row in rows if failures else ():
            if (failure := failures.get(row.id)) is not None and failure.job == self._job:
                row.revision = max(row.revision, failure.revision)
        return failures

    def resume(self, rows: list[Row], failures: dict[bytes, FailedAttempt]) -> list[Row]:
        """Give unanswered rows their states, and return those that this job may still send."""
        worths = self.worths([row.id for row in rows if row.revision])
        if not (worths or failures):
            return rows
        for row in rows:
            failure = failures.get(row.id)
            if failure is not None and failure.revision >= row.revision:
                row.revision, row.state, row.last_cause = (
                    failure.revision,
                    RowState(failure.state),
                    failure.cause,
                )
                if failure.job == self._job:
                    row.attempts, row.paid_usd = failure.attempts, failure.cost_usd
                else:
                    row.state = IN_NEXT_JOB[row.state]
            elif worths.get(row.id, Worth.USABLE) < Worth.USABLE:
                row.state = RowState.FAILED_BEFORE
        return [row for row in rows if row.state in TRANSITIONS and row.attempts < self._max_attempts]

    def worths(self, ids: Sequence[bytes]) -> dict[bytes, Worth]:
        """Of the stored replies, by today's output: a validator may have been fixed since they came."""
        stored = self._answers.find(ids, "origin", "reply").values()
        worths = {id: self._worth(origin, raw) for id, origin, raw in stored}
        labels = self._answers.existing([label_id(id) for id in ids if id not in worths])
        return worths | dict.fromkeys(map(label_id, labels), Worth.USABLE)

    def _worth(self, origin: int, raw: bytes) -> Worth:
        name = self._origins[origin].format
        format = self._format if name == self._format.name else FORMATS.get(name)
        # A reply that we cannot read may be usable to the provider that bought it.
        return Worth.USABLE if format is None else Worth.of(self._judge(format.read(raw), None))
