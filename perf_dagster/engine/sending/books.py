"""Turns replies and failures into what the store keeps, however the requests travelled."""

import time
from collections import defaultdict, deque
from typing import Any

import sqlalchemy as sa
from msgspec import Struct, to_builtins

from perf_dagster.engine.sending.work import Route, Row, Work
from perf_dagster.records import Fault, Finish, Outcome, Problem, Reply
from perf_dagster.results.outputs import WORTH_ASKING_AGAIN
from perf_dagster.store.answers import Answer, FailedAttempt
from perf_dagster.store.leases import Lease
from perf_dagster.store.ledger import Ledger


class BucketTally(Struct, gc=False):
    """What one job did in one bucket."""

    replies: int = 0
    failures: int = 0
    unpriced: int = 0
    cost_usd: float = 0.0


class Entry(Struct):
    """What one commit writes, and the rows that it finishes."""

    answers: list[Answer] = []
    failed_attempts: list[FailedAttempt] = []
    finished: list[Row] = []


class Books:
    def __init__(self, work: Work, ledger: Ledger, job: str) -> None:
        self.entry = Entry()
        self.ledger = ledger
        self.by_bucket: defaultdict[int, BucketTally] = defaultdict(BucketTally)
        self.examples: deque[tuple[str, str]] = deque(maxlen=3)  # of failures: key and message
        self._job = job
        self._answers = work.batch.stored.answers
        self._judge = work.definition.output.judge
        self._max_attempts = work.definition.retries.max_attempts
        self._clock_offset = work.batch.stored.db.clock() - time.time()

    def reply(self, row: Row, reply: Reply, route: Route) -> Problem | None:
        """Enter a paid reply. If it is worth asking once more, the row stays open and this says why."""
        tally, bucket = self.ledger.own, self.by_bucket[row.bucket]
        cost = route.pricer.cost(reply.usage, reply.service_tier)
        bucket.replies += 1
        if cost is None:
            tally.unpriced += 1
            bucket.unpriced += 1
            tally.charged_usd += row.reserved_usd
        else:
            tally.spent_usd += cost
            tally.charged_usd += cost
            bucket.cost_usd += cost
            cost = None if row.earlier_cost_usd is None else cost + row.earlier_cost_usd
        bought_at = time.time() + self._clock_offset
        cut_off = reply.finish is Finish.CUT_OFF
        self.entry.answers.append(
            Answer(row.id, row.revision, route.origin, row.attempts, cut_off, bought_at, cost, reply.raw)
        )
        verdict = self._judge(reply, route.output_cap)
        problem = verdict if type(verdict) is Problem else None
        if row.never_tried:
            self._count_first_verdict(row, problem)
        if problem is not None:
            if (
                problem.cause in WORTH_ASKING_AGAIN
                and not row.asked_again
                and row.attempts < self._max_attempts
            ):
                row.revision, row.asked_again, row.earlier_cost_usd = row.revision + 1, True, cost
                return problem
            bucket.failures += 1
        self.entry.finished.append(row)
        return None

    def reject(self, row: Row, why: Fault | Problem) -> None:
        if row.never_tried:
            self._count_first_verdict(row, why)
        self.fail(row, Outcome.PERMANENT, why)

    def fail(self, row: Row, outcome: Outcome, why: Fault | Problem) -> None:
        self.by_bucket[row.bucket].failures += 1
        failed_attempt = FailedAttempt(
            row.id, row.revision, self._job, outcome.value, why.cause, why.message, row.attempts
        )
        self.entry.failed_attempts.append(failed_attempt)
        self.entry.finished.append(row)

    def turn_page(self) -> Entry:
        entry, self.entry = self.entry, Entry()
        return entry

    def save(self, connection: sa.Connection, entry: Entry, lease: Lease) -> None:
        """A paid answer is worth keeping whoever owns its row by now. A failure is not."""
        self._answers.save(connection, entry.answers)
        if entry.failed_attempts and lease.renew_if_ours(connection):
            self._answers.save_failed_attempts(connection, entry.failed_attempts)

    def save_totals(self, connection: sa.Connection) -> None:
        """The last write: whatever was reserved and not charged goes back to the cap."""
        self.ledger.own.granted_usd = self.ledger.own.charged_usd
        by_bucket: dict[str, Any] = to_builtins(dict(self.by_bucket), str_keys=True)
        self.ledger.save_by_bucket(connection, by_bucket)

    def _count_first_verdict(self, row: Row, why: Fault | Problem | None) -> None:
        row.never_tried = False
        self.ledger.own.new_replies += 1
        if why is not None:
            self.ledger.own.new_failures += 1
            self.examples.append((row.key, why.message))


def bucket_tallies(ledger: Ledger) -> dict[int, BucketTally]:
    """The job's work in each bucket, over all its steps."""
    totals: defaultdict[int, BucketTally] = defaultdict(BucketTally)
    for record in ledger.by_bucket():
        for bucket, counts in record.items():
            total = totals[int(bucket)]
            for name, count in counts.items():
                setattr(total, name, getattr(total, name) + count)
    return totals
