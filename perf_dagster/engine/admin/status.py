"""Where a batch stands, as data that can be printed or given out as JSON."""

from datetime import UTC, datetime
from typing import Any

import pyarrow.compute as pc
from msgspec import Struct

from perf_dagster.engine.admin.lookup import by_deployment
from perf_dagster.engine.distilling.labels import LABEL_ID
from perf_dagster.engine.planning.corrections import CORRECTED
from perf_dagster.results.amounts import rounded
from perf_dagster.store import StoredBatch
from perf_dagster.store.bills import bills
from perf_dagster.store.id_columns import ids_of
from perf_dagster.store.plan_contents import PartKind, PlanContents
from perf_dagster.store.plans import Plans


class PlanStatus(Struct, frozen=True):
    """Of one deployment's newest plan for one partition."""

    deployment: str
    partition: str | None
    rows: int
    answered: int  # rows with a stored reply (usable or not), a distilled label or a whole correction
    published: bool
    earlier_plan_published: bool
    verdict: dict[str, Any] | None  # the last one, on this plan or an earlier
    verdict_at: datetime | None


class ProviderBatch(Struct, frozen=True):
    id: str | None
    rows: int
    stage: str


class BatchStatus(Struct, frozen=True):
    batch: str
    stored_answers: int
    spent_usd: float
    unknown_cost: int  # billed rows that `spent_usd` leaves out
    plans: list[PlanStatus]
    provider_batches: list[ProviderBatch]


def batch_status(batch: StoredBatch) -> BatchStatus:
    [bill] = bills(batch.db, batch=batch.id)
    deployments = by_deployment(batch).items()
    return BatchStatus(
        batch=batch.name,
        stored_answers=batch.answers.count(),
        spent_usd=rounded(bill.cost_usd) or 0.0,
        unknown_cost=bill.unknown_cost,
        plans=[_plan_status(batch, name, plans) for name, partitions in deployments for plans in partitions],
        provider_batches=[
            ProviderBatch(s.provider_id, len(batch.submissions.rows(s)), s.stage)
            for s in batch.submissions.open()
        ],
    )


def _plan_status(batch: StoredBatch, deployment: str, plans: Plans) -> PlanStatus:
    newest, *earlier = plans.all()
    last = plans.last_verdict()
    entries = last.verdict.entries() if last else None
    if entries and newest.rows and not entries["total"]:  # format 1 kept no counts
        entries = {name: entries[name] for name in ("mode", "reason")}
    return PlanStatus(
        deployment=deployment,
        partition=plans.period or None,
        rows=newest.rows,
        answered=_answered(batch, plans.contents(newest)),
        published=newest.published,
        earlier_plan_published=any(plan.published for plan in earlier),
        verdict=entries,
        verdict_at=datetime.fromtimestamp(round(last.at), UTC) if last else None,
    )


def _answered(batch: StoredBatch, contents: PlanContents) -> int:
    count = 0
    for _, rows in contents.scan(PartKind.ROWS):
        wanted = dict(zip(ids_of(rows), rows["revision"].to_pylist(), strict=True))
        stored = batch.answers.find(list(wanted), "revision").values()
        answered = {id for id, revision in stored if revision >= wanted[id]}
        if LABEL_ID in rows.column_names:
            labelled = dict(zip(rows[LABEL_ID].to_pylist(), wanted, strict=True))
            answered.update(labelled[id] for id in batch.answers.existing(list(filter(None, labelled))))
        answered.update(rows["id"].filter(pc.equal(rows["cause"], CORRECTED)).to_pylist())
        count += len(answered)
    return count
