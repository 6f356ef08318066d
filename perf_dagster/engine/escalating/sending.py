"""The second model's round."""

from collections.abc import Collection, Iterable

import pyarrow as pa

from perf_dagster.engine.escalating.picks import Picker, as_second
from perf_dagster.engine.rounds import Rounds, in_buckets
from perf_dagster.store.database import ROWS_PER_STATEMENT
from perf_dagster.store.plan_contents import PartKind


def escalate_buckets(rounds: Rounds, buckets: Collection[int]) -> None:
    escalate(rounds, (in_buckets(rows, buckets) for _, rows in rounds.contents.scan(PartKind.ROWS)))


def escalate(rounds: Rounds, tables: Iterable[pa.Table]) -> None:
    """Send those of these plan rows that are picked and have no second answer."""
    bound = rounds.job.bound
    rule, answers = bound.definition.escalate, rounds.stored.answers
    if rule is None or bound.second is None:
        return
    picker = Picker(rule, bound.definition.output, answers, rounds.reader)
    wanted = []
    for rows in tables:
        for start in range(0, len(rows), ROWS_PER_STATEMENT):
            picked = as_second(picker.picked(rows.slice(start, ROWS_PER_STATEMENT))[0])
            wanted.append(picked.select(["id", "revision", "key"]))
    if wanted:
        rounds.send(bound.second, pa.concat_tables(wanted), f"Escalating to {rule.model}.")
