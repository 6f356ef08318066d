"""What every check is, and what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from perf_dagster.engine.job import Job
    from perf_dagster.engine.judging.tables import Tables
    from perf_dagster.engine.options import PlanOptions
    from perf_dagster.engine.planning.planner import PlanReport
    from perf_dagster.engine.published import PublishedRows
    from perf_dagster.engine.sending.step import Progress

# From what the user gave as `labelled` or `corrections`, perhaps an asset, to a table or a path.
type LoadTable = Callable[[Any], object]


class Evidence(NamedTuple):
    """A small table to show."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    total: int  # of which `rows` are the first
    quotes_rows: bool = False  # if so, `previews=False` hides it


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    passed: bool
    reason: str  # what was seen, in numbers, and what to do. It is stored, so it quotes no row.
    detail: str = ""  # the description that the user's function gave
    error: str = ""  # what the check raised, which may quote a row
    traceback: str = field(default="", repr=False)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    evidence: Mapping[str, Evidence] = field(default_factory=dict, repr=False)
    warn_only: bool = False
    evaluated: bool = True

    @property
    def holds(self) -> bool:
        return not (self.passed or self.warn_only)


def not_evaluated(why: str) -> CheckResult:
    return CheckResult(passed=False, reason=f"Not evaluated: {why}", evaluated=False)


class Check(ABC):
    name: str  # of its Dagster asset check
    description: str
    warn_only: bool = False


class TableCheck(Check):
    """Judges the whole table, once every row has an outcome and before anything is written."""

    @abstractmethod
    def evaluate(self, job: Job, tables: Tables, published: PublishedRows) -> CheckResult: ...


class EarlyCheck(Check):
    """Asks rows of its own first. If it fails, the table is not bought.

    Its three steps may run on different machines, and every worker calls `send` and `evaluate`.
    """

    @abstractmethod
    def plan(self, job: Job, report: PlanReport, options: PlanOptions, load: LoadTable) -> PlanReport | None:
        """Record what is to be asked, for free. `report` is of the job's own plan."""

    @abstractmethod
    def send(self, job: Job, on_progress: Callable[[Progress], None]) -> None: ...

    @abstractmethod
    def evaluate(self, job: Job) -> CheckResult:
        """From the store alone."""
