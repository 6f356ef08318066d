"""The gate's verdict on a plan, as it is shown and stored."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from perf_dagster.policy.commit import CommitMode


class Verdict(Struct, frozen=True, kw_only=True):
    mode: CommitMode
    reason: str
    total: int = 0
    ok: int = 0
    retryable: int = 0
    permanent: int = 0
    quarantined: int = 0
    pending: int = 0  # rows with no outcome yet
    failure_rate: float = 0.0
    new: int = 0  # rows whose requests the published table does not have
    new_failed: int = 0
    bought: int = 0  # rows whose replies this job paid for
    reused: int = 0
    cost_usd: float | None = None  # of this job; None if any reply's cost is unknown
    total_cost_usd: float | None = None  # of the plan's replies, whichever job bought them
    failed_buckets: list[int] = []
    savings: dict[str, Any] = {}  # more entries, with `escalate` or `distill`

    @property
    def held(self) -> bool:
        return self.mode is CommitMode.HOLD

    @property
    def failed(self) -> int:
        return self.retryable + self.permanent + self.quarantined

    def entries(self) -> dict[str, Any]:
        """The metadata of the `commit` check."""
        entries = asdict(self) | {"mode": self.mode.value, "failure_rate": float(f"{self.failure_rate:.4g}")}
        del entries["failed_buckets"], entries["savings"]
        return entries | self.savings
