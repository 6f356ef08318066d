"""Stops a job whose replies are mostly unusable, before it has paid for them all."""

from collections import deque

from perf_dagster.engine.sending.control import Status
from perf_dagster.policy import CommitPolicy
from perf_dagster.store.ledger import Tally

TRIAL_ROWS = 100


class EarlyStop:
    def __init__(self, commit: CommitPolicy, status: Status, after: Tally | None, escalates: bool) -> None:
        """It goes by the replies that come `after` those. A model that `escalates` is meant to fail often."""
        self._after = after or Tally()
        self.tolerated_rate = max(
            0.9 if escalates else 0.5, commit.max_failure_rate if commit.allow_partial else 0
        )
        self.examples: deque[tuple[str, str]] = deque(maxlen=3)  # of failures: key and message
        self._status = status

    def looks_bad(self, tally: Tally, share: float = 1.0) -> bool:
        """Whether the failures exceed this share of what is tolerated."""
        return tally.new_failures > tally.new_replies * self.tolerated_rate * share

    def check(self, job: Tally) -> None:
        after = self._after
        job = Tally(
            new_replies=job.new_replies - after.new_replies,
            new_failures=job.new_failures - after.new_failures,
        )
        if job.new_replies >= TRIAL_ROWS and self.looks_bad(job):
            examples = " ".join(f"Row {key!r}: {message}" for key, message in self.examples)
            self._status.stop(
                f"Stopped early: {job.new_failures:,} of the first {job.new_replies:,} rows were unusable or "
                f"rejected. {examples} Fix the prompt, the output or the parameters, or raise "
                "max_failure_rate if such a rate is expected."
            )
