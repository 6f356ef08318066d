"""Where each batch in a store stands."""

from collections.abc import Iterator
from dataclasses import dataclass

from perf_dagster.store import StoredBatch
from perf_dagster.store.plan_contents import PartKind, PlanContents
from perf_dagster.store.plans import PastVerdict


@dataclass(frozen=True)
class PeriodStatus:
    """Of the newest plan of one time partition."""

    period: str
    rows: int
    answered: int  # rows with a stored reply, usable or not
    is_published: bool
    an_earlier_plan_is_published: bool
    verdict: PastVerdict | None


def period_statuses(batch: StoredBatch) -> Iterator[PeriodStatus]:
    for period in batch.periods():
        plans = batch.plans(period)
        newest, *earlier = plans.all()
        yield PeriodStatus(
            period=period,
            rows=sum(newest.summary.rows_by_bucket),
            answered=_answered(batch, plans.contents(newest)),
            is_published=newest.published,
            an_earlier_plan_is_published=any(plan.published for plan in earlier),
            verdict=batch.plans(period).last_verdict(),
        )


def _answered(batch: StoredBatch, contents: PlanContents) -> int:
    count = 0
    for _, rows in contents.scan(PartKind.ROWS):
        wanted = dict(zip(rows["id"].to_pylist(), rows["revision"].to_pylist(), strict=True))
        stored = batch.answers.find(list(wanted), "revision").values()
        count += sum(revision >= wanted[id] for id, revision in stored)
    return count
