"""The arithmetic of a job's one pool of retries."""

import math
from dataclasses import dataclass

from perf_dagster.policy.arguments import check_proportion, whole_number


@dataclass(frozen=True, kw_only=True)
class RetryBudget:
    """How many retries a whole job may make, so that a failing provider never meets a storm of them.

    Attributes:
        max_retries: The most that the pool can grow to.
        max_retry_ratio: What each first attempt adds to the pool.
        min_retries: The pool's size at the start, which lets a small job retry at all.
        max_attempts: The most attempts for any one row, its first included.
    """

    max_retries: int = 10_000
    max_retry_ratio: float = 0.2
    min_retries: int = 10
    max_attempts: int = 4

    def __post_init__(self) -> None:
        check_proportion("max_retry_ratio", self.max_retry_ratio)
        for name, minimum in (("max_retries", 0), ("min_retries", 0), ("max_attempts", 1)):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), minimum=minimum))

    def remaining(self, first_attempts: int, retries: int) -> int:
        """The retries left to a job that has made this many first attempts and retries."""
        first_attempts = whole_number("first_attempts", first_attempts, minimum=0)
        retries = whole_number("retries", retries, minimum=0)
        earned = math.floor(first_attempts * self.max_retry_ratio)
        pool = min(self.max_retries, max(self.min_retries, earned))
        return max(0, pool - retries)
