"""Stops a job whose requests are wrong for most rows, before it has paid for them all."""

from collections import Counter
from collections.abc import Callable

from perf_dagster.engine.sending.books import Books
from perf_dagster.engine.sending.work import Row, Work
from perf_dagster.records import Fault
from perf_dagster.store.ledger import Tally

TRIAL_ROWS = 100
SAME_REFUSALS = 16


class Brakes:
    def __init__(self, work: Work, books: Books, has_unsent_rows: Callable[[], bool]) -> None:
        self._work = work
        self._books = books
        self._has_unsent_rows = has_unsent_rows
        commit = work.definition.commit
        self._tolerated = max(0.5, commit.max_failure_rate if commit.allow_partial else 0)
        self._refused: list[tuple[Row, Fault]] | None = []
        self._refusals: Counter[str] = Counter()

    @property
    def wants_totals(self) -> bool:
        """Our own rows look bad enough that the whole job's might be."""
        own = self._books.ledger.own
        return own.new_failures > own.new_replies * self._tolerated / 2

    @property
    def doubts_the_prompt(self) -> bool:
        own = self._books.ledger.own
        return own.new_failures > own.new_replies * self._tolerated and self._has_unsent_rows()

    def check_first_replies(self, job: Tally) -> None:
        too_many = job.new_replies >= TRIAL_ROWS and job.new_failures > job.new_replies * self._tolerated
        if too_many and self._has_unsent_rows():
            examples = " ".join(f"Row {key!r}: {message}" for key, message in self._books.examples)
            self._work.stop(
                f"Stopped early: {job.new_failures:,} of the first {job.new_replies:,} rows were unusable or "
                f"rejected. {examples} Fix the prompt, the output or the parameters, or raise "
                "max_failure_rate if such a rate is expected."
            )

    def bad_request(self, row: Row, fault: Fault) -> None:
        """Until some request succeeds, a refusal may be every row's, so the row is not blamed yet."""
        if self._refused is None or not row.never_tried:
            self._books.reject(row, fault)
            return
        self._refused.append((row, fault))
        self._refusals[fault.message] += 1
        if self._refusals[fault.message] >= SAME_REFUSALS and self._has_unsent_rows():
            self._work.stop(
                f"The provider refused {SAME_REFUSALS} rows in the same words and accepted none: "
                f"{fault.message} Check the model, params and output. No row is marked as failed."
            )
        elif len(self._refused) >= TRIAL_ROWS:
            self.blame_refused_rows()

    def blame_refused_rows(self) -> None:
        if self._refused is not None and self._work.error is None:
            for row, fault in self._refused:
                self._books.reject(row, fault)
            self._refused = None

    @property
    def holds_rows(self) -> bool:
        return bool(self._refused)
