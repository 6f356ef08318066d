"""A job's one pool of retries, kept in its ledger: for batches, and for users' own assets."""

import threading

from msgspec import Struct

from perf_dagster.policy import RetryBudget
from perf_dagster.store.ledger import Ledger


class RetrySnapshot(Struct, frozen=True):
    first_attempts: int
    retries: int
    remaining: int


class RetryLedger:
    """One pool of retries for a whole job, shared by every process that names that job."""

    def __init__(self, ledger: Ledger, budget: RetryBudget, *, buffered: bool = False) -> None:
        """If `buffered`, first attempts reach the store with the ledger's next save, not one by one."""
        self._ledger = ledger
        self._budget = budget
        self._buffered = buffered
        self._lock = threading.Lock()

    def record_first_attempt(self, count: int = 1) -> None:
        if type(count) is not int or count < 0:
            raise ValueError(f"count must be a whole number of at least 0, not {count!r}")
        if self._buffered:
            self._ledger.record_first_attempts(count)
            return
        with self._lock:
            self._ledger.record_first_attempts(count)
            self._ledger.flush()

    def can_retry(self) -> bool:
        return self.snapshot().remaining > 0

    def try_retries(self, wanted: int) -> int:
        """Take as many retries as the pool holds, up to `wanted`."""
        with self._lock:
            return self._ledger.take_retries(wanted, self._budget)

    def try_retry(self) -> bool:
        """Take a retry if there is one. After `can_retry`, another process may still get there first."""
        return self.try_retries(1) == 1

    def record_retry(self) -> None:
        if not self.try_retry():
            raise ValueError("The job's retry budget is exhausted")

    def may_ever_grant(self, wanted: int) -> bool:
        """False if the pool cannot grow to hold this many more."""
        return self._ledger.own.retries + wanted <= self._budget.max_retries

    def snapshot(self) -> RetrySnapshot:
        total = self._ledger.job_total()
        remaining = self._budget.remaining(total.first_attempts, total.retries)
        return RetrySnapshot(total.first_attempts, total.retries, remaining)
