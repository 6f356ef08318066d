"""Reads what was billed. Redoing, pruning and forgetting rows leave it as it is."""

from collections.abc import Sequence
from datetime import date

import sqlalchemy as sa
from msgspec import Struct

from perf_dagster.store.database import Database
from perf_dagster.store.schema import BATCH_PREFIX, FORMAT_1_HOLDER, batches, spending

_GROUPS = {
    "day": spending.c.day,
    "batch": sa.func.substr(batches.c.name, sa.literal_column(str(len(BATCH_PREFIX) + 1))),
    "model": spending.c.model,
}
GROUPS = tuple(_GROUPS)


class Bill(Struct, frozen=True):
    group: dict[str, str]
    billed: int  # rows, each time that one was billed or may have been
    input_tokens: int
    output_tokens: int
    cost_usd: float
    unknown_cost: int  # of `billed`: those that `cost_usd` leaves out
    unknown_tokens: int  # of `billed`: those from format 1, which counted no tokens


def bills(
    db: Database, by: Sequence[str] = (), *, since: date | None = None, batch: int | None = None
) -> list[Bill]:
    """One bill for each value of `by`, in order. Without `by`, the total."""
    groups = [_GROUPS[name] for name in by]
    from_format_1 = sa.case((spending.c.holder.startswith(FORMAT_1_HOLDER), spending.c.billed), else_=0)
    amounts = [*spending.c["billed", "input_tokens", "output_tokens", "cost_usd", "unpriced"], from_format_1]
    # Without the cast, PostgreSQL sums integers as decimals.
    sums = (sa.cast(sa.func.coalesce(sa.func.sum(amount), 0), amount.type) for amount in amounts)
    query = (
        sa.select(*groups, *sums)
        .join_from(spending, batches, spending.c.batch == batches.c.id)
        .group_by(*groups)
    )
    if since is not None:
        query = query.where(spending.c.day >= since.isoformat())
    if batch is not None:
        query = query.where(spending.c.batch == batch)
    rows = sorted(map(tuple, db.rows(query)))
    return [Bill(dict(zip(by, row, strict=False)), *row[len(by) :]) for row in rows]
