"""The guard on buying again. The plan counts such rows, and a job stops before it sends many of them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.definition import BatchDefinition
from perf_dagster.engine.errors import GuardError
from perf_dagster.engine.planning.changes import changed_prompt, definition_diff, last_description
from perf_dagster.engine.planning.resume import Why
from perf_dagster.records import BatchError
from perf_dagster.results.amounts import dollars
from perf_dagster.store import StoredBatch
from perf_dagster.store.answers import ROW_BYTES
from perf_dagster.store.fingerprints import batches_that_answered
from perf_dagster.store.plans import Plan, Plans, Rebuy

# A job may buy again this much without asking, which lets a sample of buckets try a new prompt.
FREE_ROWS = 1_000
FREE_USD = 10.0
# So many new requests are looked for under other keys and names. The rest are taken to be like them.
SEARCHED_REQUESTS = 3_000
PARTITIONS_SHARE_ROWS = "partitions_share_rows"  # in the batch's state


class RebuyCounter:
    """An acceptance is for one definition, and lets it replace every answer that was bought until then."""

    def __init__(self, stored: StoredBatch, plans: Plans, definition_hash: str, buckets: int) -> None:
        self._stored = stored
        self._state = plans.batch_state
        self._acceptance = f"accept_rebuy:{definition_hash}"
        self._accepted_origin: int | None = self._state.get(self._acceptance)
        # Partitions may each number their rows from 1. In a new one, a known key with other inputs is then
        # a new row, unless the last new partition was mostly rows that others had, as a daily snapshot is.
        self._is_first_plan_of_partition = bool(plans.period) and not plans.all()
        self._keys_start_over = bool(plans.period) and not (
            plans.baseline() or self._state.get(PARTITIONS_SHARE_ROWS)
        )
        self._changed = np.zeros(buckets, np.int64)
        self._new = np.zeros(buckets, np.int64)
        self._new_requests: list[bytes] = []

    def add(self, requests: pa.Table) -> None:
        """Some rows that are to be sent."""
        requests = requests.select(["id", "bucket", "why", "earlier_origin"])  # a filter copies each column
        changed = requests.filter(pc.greater(requests["earlier_origin"], self._accepted_origin or 0))
        if self._keys_start_over:
            changed = changed.filter(pc.not_equal(changed["why"], Why.CHANGED_ROW.value))
        new = requests.filter(pc.equal(requests["why"], Why.NEW_ROW.value))
        for counts, rows in ((self._changed, changed), (self._new, new)):
            counts += np.bincount(rows["bucket"].to_numpy(), minlength=len(counts))
        wanted = new["id"].slice(0, SEARCHED_REQUESTS - len(self._new_requests))
        self._new_requests += [id[ROW_BYTES:] for id in wanted.to_pylist()]

    def note_reuse(self, reused: int, rows: int) -> None:
        if self._is_first_plan_of_partition and reused > rows / 2:
            self._state.set(PARTITIONS_SHARE_ROWS, True)

    def accept(self, rows: int) -> None:
        """An acceptance that this plan does not need must not excuse a later accident."""
        if self._changed.sum() + self._new.sum() > rows / 2:
            self._state.set(self._acceptance, max(self._stored.answers.origins(), default=0))

    def count(self, rows: int, usd_per_row: float | None, *, has_new_keys: bool) -> Rebuy | None:
        """None unless a job could be stopped. With `has_new_keys`, any new row may be an old one."""
        changed, new = int(self._changed.sum()), int(self._new.sum()) if self._accepted_origin is None else 0
        if changed + new <= rows / 2 or _is_free(changed + new, usd_per_row):
            return None
        share, other_batch = self._search() if new else (0.0, None)
        share = 1.0 if new and has_new_keys else share
        if changed + new * share <= rows / 2:
            return None
        # Rounded along the way, so that the buckets still add up when each has few rows.
        moved = np.diff(np.round(np.cumsum(self._new) * share), prepend=0).astype(np.int64)
        return Rebuy((self._changed + moved).tolist(), usd_per_row, changed, int(moved.sum()), other_batch)

    def _search(self) -> tuple[float, str | None]:
        found = batches_that_answered(self._stored.db, list(set(self._new_requests)))
        answered = set().union(*found.values())
        share = sum(request in answered for request in self._new_requests) / len(self._new_requests)
        most = max(found, key=lambda name: len(found[name]), default=None)
        return share, None if most == self._stored.name else most


def _is_free(rows: int, usd_per_row: float | None) -> bool:
    return rows <= FREE_ROWS and rows * (usd_per_row or 0) <= FREE_USD


def check_rebuy(plans: Plans, plan: Plan, buckets: Iterable[int], definition: BatchDefinition) -> None:
    """`buckets` are all of the job's: those of this step, and those that it has sent before."""
    rebuy = plan.summary.rebuy
    rows = sum(rebuy.rows_by_bucket[bucket] for bucket in buckets) if rebuy else 0
    if rebuy is None or _is_free(rows, rebuy.usd_per_row):
        return
    cost = "" if rebuy.usd_per_row is None else f", for about {dollars(rows * rebuy.usd_per_row)}"
    before, baseline = last_description(plans), plans.baseline()
    diff = definition_diff(before, plan.summary.description)
    # "keep" needs an earlier plan of this deployment, in which the same keys had another definition.
    is_redefined = baseline is not None and rebuy.changed > 0 and bool(diff or not before)
    can_keep = is_redefined and _can_switch_to_keep(definition)
    ways_on = _ways_on(rebuy, before, plan.summary.description, can_keep=can_keep)
    paragraphs = [
        f"Stopped before buying {rows:,} rows again{cost}. Nothing was sent. {explain_rebuy(plan, rebuy)}",
        diff and f"The definition has changed:\n{diff}",
        changed_prompt(plans.contents(baseline), plans.contents(plan))
        if baseline and definition.previews
        else "",
        "What you can do:\n" + "\n".join(f"- {way}" for way in ways_on),
    ]
    raise GuardError("\n\n".join(filter(None, paragraphs)))


def _can_switch_to_keep(definition: BatchDefinition) -> bool:
    try:
        replace(definition, on_change="keep")
    except BatchError:
        return False
    return not definition.keeps_older_answers


def explain_rebuy(plan: Plan, rebuy: Rebuy) -> str:
    where = "other keys" if rebuy.other_batch is None else f"the batch name {rebuy.other_batch!r}"
    about = "about " * (plan.rows > SEARCHED_REQUESTS and rebuy.moved < plan.rows)
    causes = [
        f"{rebuy.changed:,} were answered before their prompt or settings changed" * bool(rebuy.changed),
        f"{about}{rebuy.moved:,} were answered under {where}" * bool(rebuy.moved),
    ]
    return f"Of the plan's {plan.rows:,} rows, {', and '.join(filter(None, causes))}."


def _ways_on(
    rebuy: Rebuy, before: Mapping[str, str], now: Mapping[str, str], *, can_keep: bool
) -> Iterable[str]:
    yield "If the change is a mistake, undo it: the old answers are still stored."
    if rebuy.other_batch is not None:
        yield f'If the batch was renamed, set batch_id="{rebuy.other_batch}" to keep its answers.'
    elif rebuy.moved:
        yield "If only the keys changed, set dedupe=True: rows then take the answers of equal requests."
    old_endpoint = before.get("endpoint")
    if old_endpoint != now["endpoint"] and not rebuy.moved:
        value = f'="{old_endpoint}"' if old_endpoint and "***" not in old_endpoint else " to the old base_url"
        yield f"If only the server's address changed, set the provider's endpoint_id{value}."
    yield "To buy them again, this once, run with accept_rebuy: true."
    if can_keep:
        yield 'To keep the answers of unchanged rows, set on_change="keep".'
    yield 'To buy them again after every change, without this stop, set on_change="rebuy".'
