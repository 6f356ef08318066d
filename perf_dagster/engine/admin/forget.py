"""Erases rows from the store for good, and leaves every other row as it was."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from perf_dagster.engine.admin.lookup import refuse_while_running
from perf_dagster.engine.admin.plan_rewrite import PlanRewrite
from perf_dagster.inputs import canonical_key
from perf_dagster.inputs.spec import MADE_KEY
from perf_dagster.records import BatchError
from perf_dagster.store import StoredBatch
from perf_dagster.store.database import pieces
from perf_dagster.store.erasure import Erasure
from perf_dagster.store.fingerprints import batches_that_answered
from perf_dagster.store.submissions import Submission


@dataclass(frozen=True)
class Forgotten:
    keys: list[str]
    unknown_keys: list[str]  # the store had nothing under them
    requests: int  # whose answers or failures were deleted
    plans: int
    has_made_keys: bool
    is_upserted: bool  # then an ordinary publish leaves the rows in the table
    provider_batches: list[Submission]  # those that are out with the rows
    batches_with_same_key: list[str]
    batches_with_same_request: list[str]  # this one too, if it has the request under another key


def forget(batch: StoredBatch, typed_keys: Sequence[str]) -> Forgotten:
    """Safe to repeat, and a repeat finishes what an interrupted one began."""
    refuse_while_running(batch, "Forget")
    everywhere = [(plans, plan) for plans in batch.all_plans() for plan in plans.all()]
    key_columns = {tuple(plan.summary.key_columns) for _, plan in everywhere}
    typed = {key: text for text in typed_keys for key in _spellings(text, key_columns)}
    erasure = Erasure(batch.db, batch.id, typed)
    erasure.delete_drafts()

    found, rewritten = set(), 0
    for plans, plan in everywhere:
        rewrite = PlanRewrite(plan, plans.contents(plan), typed, erasure.stripes)
        if rewrite.is_needed:
            # A duplicate of a forgotten row is a row of its own, and must not lose its answer.
            plans.contents(plan).copy_to_duplicates()
            with plans.draft() as draft:
                kept_files = rewrite.write(draft)
                erasure.replace_plan(plan, draft.id, rewrite.summary(), kept_files)
            found |= rewrite.keys
            rewritten += 1
    requests = erasure.stored_requests()
    provider_batches = erasure.withdraw_from_submissions()
    erasure.delete_replies()
    batch.db.scrub()

    known = {typed[key] for key in (*found, *requests)}
    fingerprints = [fingerprint for each in requests.values() for fingerprint in each]
    same_request = {name for piece in pieces(fingerprints) for name in batches_that_answered(batch.db, piece)}
    return Forgotten(
        keys=[text for text in dict.fromkeys(typed_keys) if text in known],
        unknown_keys=[text for text in dict.fromkeys(typed_keys) if text not in known],
        requests=len(fingerprints),
        plans=rewritten,
        has_made_keys=(MADE_KEY,) in key_columns,
        is_upserted=any(plan.summary.upsert for _, plan in everywhere),
        provider_batches=provider_batches,
        batches_with_same_key=erasure.batches_with_the_keys(),
        batches_with_same_request=sorted(same_request),
    )


def _spellings(text: str, key_columns: set[tuple[str, ...]]) -> list[str]:
    """The keys that a typed one may mean. A key of several columns is typed as a JSON list."""
    widths, keys = set(map(len, key_columns)), []
    with suppress(msgspec.DecodeError):
        values = msgspec.json.decode(text, type=list[str | int | float | bool])
        keys += [canonical_key(values)] * (len(values) in widths)
    if widths and 1 not in widths and not keys:
        names = msgspec.json.encode(max(key_columns)).decode()
        raise BatchError(
            f"The key has several columns. Give each key as a JSON list of their values: {names}."
        )
    return [canonical_key(text), *keys]
