"""Deletes whatever one batch's tables hold under some keys. A plan's parts are rewritten by the caller."""

from collections.abc import Collection, Iterable

import sqlalchemy as sa
from msgspec import msgpack, to_builtins

from perf_dagster.records import BatchError
from perf_dagster.store import schema
from perf_dagster.store.answers import FINGERPRINT_BYTES, ROW_BYTES, answer_id
from perf_dagster.store.database import Database, pieces
from perf_dagster.store.leases import live_claims
from perf_dagster.store.plans import PLANNING, Plan, PlanSummary
from perf_dagster.store.schema import answers, batches, plan_duplicates, plan_files, plans, upserted
from perf_dagster.store.submissions import FORGOTTEN, Submission, Submissions


class Erasure:
    def __init__(self, db: Database, batch: int, keys: Iterable[str]) -> None:
        self._db = db
        self._batch = batch
        self._prefixes = {answer_id(key, b""): key for key in keys}

    @property
    def stripes(self) -> set[int]:
        return {prefix[0] for prefix in self._prefixes}

    def delete_drafts(self) -> None:
        """Those of planners that were killed. Call it only while no run is going."""
        self._db.execute(plans.delete().where(plans.c.batch == self._batch, plans.c.sequence.is_(None)))

    def replace_plan(self, old: Plan, draft: str, summary: PlanSummary, kept_files: Collection[str]) -> None:
        """Put a draft that lacks the rows in the plan's place.

        It has another id, so that no reader can mix the two plans' parts.
        """
        own_claim = PLANNING + draft.encode()
        files = self._db.rows(sa.select(plan_files.c.sha256).where(plan_files.c.plan == old.id))
        unwanted = [sha256 for (sha256,) in files if sha256 not in kept_files]

        def replace(connection: sa.Connection) -> None:
            if set(connection.scalars(live_claims(self._db, self._batch))) - {own_claim}:
                raise BatchError(
                    "A run began before all was erased. Forget the keys again when it has ended."
                )
            row = connection.execute(plans.select().where(plans.c.id == old.id)).mappings().first()
            if row is None:
                return
            # No later plan is taken for the same one, even if the source still has the rows.
            changed = {"id": draft, "summary": to_builtins(summary), "replacements": draft}
            connection.execute(plans.update().where(plans.c.id == draft).values({**row, **changed}))
            for piece in pieces(unwanted):
                connection.execute(
                    plan_files.delete().filter_by(plan=old.id).where(plan_files.c.sha256.in_(piece))
                )
            for table in (plan_files, plan_duplicates, schema.jobs):
                connection.execute(table.update().filter_by(plan=old.id).values(plan=draft))
            connection.execute(plans.delete().where(plans.c.id == old.id))

        self._db.write(replace)

    def stored_requests(self) -> dict[str, list[bytes]]:
        """For each key that has answers or failures, their requests' fingerprints."""
        found: dict[str, list[bytes]] = {}
        for prefix, key in self._prefixes.items():
            tables = (answers, schema.failed_attempts)
            for (id,) in self._db.rows(
                sa.union(*(sa.select(t.c.id).where(self._of(t, prefix)) for t in tables))
            ):
                found.setdefault(key, []).append(id[ROW_BYTES:])
        return found

    def delete_replies(self) -> None:
        tables = (answers, schema.failed_attempts)
        ours = plan_duplicates.c.plan.in_(sa.select(plans.c.id).where(plans.c.batch == self._batch))
        rows = [
            sa.func.substr(id, 1, ROW_BYTES, type_=sa.LargeBinary)
            for id in plan_duplicates.c["id", "source_id"]
        ]
        for piece in pieces(list(self._prefixes)):
            self._db.execute(
                *(table.delete().where(self._of(table, prefix)) for prefix in piece for table in tables),
                upserted.delete().where(upserted.c.batch == self._batch, upserted.c.row_id.in_(piece)),
                plan_duplicates.delete().where(ours, sa.or_(*(row.in_(piece) for row in rows))),
            )

    def withdraw_from_submissions(self) -> list[Submission]:
        """See that the rows' replies are never stored. Returns the provider batches that have them."""
        submissions, holding = Submissions(self._db, self._batch), []
        for submission in submissions.open():
            rows = submissions.rows(submission)
            if forgotten := [row for row in rows if row.id[:ROW_BYTES] in self._prefixes]:
                for row in forgotten:  # its id stays, to match the results with the requests
                    row.key = FORGOTTEN
                update = schema.submissions.update().filter_by(token=submission.token)
                self._db.execute(update.values(rows=msgpack.encode(rows)))
                holding.append(submission)
        return holding

    def batches_with_the_keys(self) -> list[str]:
        names = set()
        for id, name in self._db.rows(sa.select(batches.c.id, batches.c.name)):
            found = (sa.exists().where(self._of(answers, prefix, id)) for prefix in self._prefixes)
            if name.startswith(schema.BATCH_PREFIX) and any(
                self._db.value(sa.select(each)) for each in found
            ):
                names.add(name.removeprefix(schema.BATCH_PREFIX))
        return sorted(names)

    def _of(self, table: sa.Table, prefix: bytes, batch: int | None = None) -> sa.ColumnElement[bool]:
        under_any_request = table.c.id.between(prefix, prefix + b"\xff" * FINGERPRINT_BYTES)
        return (table.c.batch == (batch or self._batch)) & under_any_request
