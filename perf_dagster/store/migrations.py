"""Brings a store of any released format up to today's. Steps are appended, never edited."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from msgspec import msgpack

from perf_dagster.records import BatchError
from perf_dagster.store.database import Database
from perf_dagster.store.leases import live_owners
from perf_dagster.store.schema import FORMAT_1_HOLDER, PREFIX, identity, metadata

if TYPE_CHECKING:
    from alembic.operations import Operations


def _create_tables(op: Operations) -> None:
    def table(name: str, key: dict[str, Any], required: dict[str, Any], *more: Any, **optional: Any) -> None:
        op.create_table(
            PREFIX + name,
            *(sa.Column(column, kind, primary_key=True) for column, kind in key.items()),
            *(sa.Column(column, kind, nullable=False) for column, kind in required.items()),
            *(sa.Column(column, kind) for column, kind in optional.items()),
            *more,
        )

    def belongs(column: str, parent: str) -> sa.ForeignKeyConstraint:
        return sa.ForeignKeyConstraint([column], [f"{PREFIX}{parent}.id"], ondelete="CASCADE")

    text, blob, real, flag = sa.Text, sa.LargeBinary, sa.Double, sa.Boolean
    number, count = sa.Integer, sa.BigInteger
    # fmt: off
    table("identity", {"store_id": text}, {"version": number})
    table("batches", {"id": number}, {"name": text}, sa.UniqueConstraint("name"), result_columns=sa.JSON)
    table("origins", {"id": number},
          {"batch": number, "job": text, "definition": text, "format": text, "model": text,
           "by_batch_api": flag},
          output_cap=number)
    table("answers", {"batch": number, "id": blob},
          {"revision": number, "attempts": number, "cut_off": flag, "bought_at": real, "reply": blob},
          origin=number, cost_usd=real)
    table("setbacks", {"batch": number, "id": blob},
          {"revision": number, "job": text, "outcome": text, "cause": text, "message": text,
           "attempts": number})
    table("plans", {"id": text}, {"batch": number, "period": text, "planned_at": real, "published": flag},
          sequence=number, digest=text, replacements=text, definition=text, summary=sa.JSON)
    table("plan_parts", {"plan": text, "number": number},
          {"kind": text, "first_shard": number, "last_shard": number, "row_count": number, "data": blob},
          belongs("plan", "plans"))
    table("plan_files", {"plan": text, "sha256": text}, {"content": blob}, belongs("plan", "plans"))
    table("plan_twins", {"plan": text, "id": blob},
          {"revision": number, "source_id": blob, "source_revision": number}, belongs("plan", "plans"))
    table("jobs", {"batch": number, "period": text, "job": text},
          {"plan": text, "digest": text, "started_at": real, "active_at": real}, verdict=text)
    table("owners", {"id": text}, {"expires_at": real})
    table("claims", {"batch": number, "scope": blob}, {"owner": text}, belongs("owner", "owners"))
    table("tallies", {"ledger": text, "holder": text},
          {"first_attempts": count, "retries": count, "new_replies": count, "new_failures": count,
           "unpriced": count, "spent_usd": real, "charged_usd": real, "granted_usd": real},
          owner=text, by_bucket=sa.JSON)
    table("senders", {"scope": text, "id": text}, {"expires_at": real, "fraction": real, "report": blob})
    table("submissions", {"token": text},
          {"batch": number, "origin": number, "endpoint": text, "account": text, "stage": text,
           "changed_at": real, "row_count": number, "rows": blob},
          wish=text, file_id=text, provider_id=text)
    # fmt: on
    op.create_index(f"ix_{PREFIX}origins_batch", PREFIX + "origins", ["batch"])
    op.create_index(f"ix_{PREFIX}claims_owner", PREFIX + "claims", ["owner"])
    op.create_index(PREFIX + "plans_of_period", PREFIX + "plans", ["batch", "period"])


def _add_deployments(op: Operations) -> None:
    """Format 2. Old plans and jobs go to the unnamed deployment, where their own can find them."""
    op.rename_table(PREFIX + "setbacks", PREFIX + "failed_attempts")
    op.rename_table(PREFIX + "plan_twins", PREFIX + "plan_duplicates")
    for end in ("first", "last"):
        op.alter_column(PREFIX + "plan_parts", f"{end}_shard", new_column_name=f"{end}_stripe")
    op.add_column(PREFIX + "failed_attempts", sa.Column("reply", sa.Text))
    op.add_column(PREFIX + "identity", sa.Column("copied", sa.Text))
    _add_published_at(op)
    op.add_column(PREFIX + "plans", sa.Column("deployment", sa.Text, nullable=False, server_default=""))
    _give_jobs_a_deployment(op)
    _move_columns_to_state(op)
    _add_spending_and_row_states(op)
    _add_upserted_rows(op)
    _fill_spending(op)


def _add_published_at(op: Operations) -> None:
    """Format 1 did not say when an answer was last published, so its last job may have published any.

    As the column's default, that time costs no pass over the answers. Every later insert names the column.
    """
    last = op.get_bind().scalar(sa.text(f"SELECT max(active_at) FROM {PREFIX}jobs"))
    op.add_column(
        PREFIX + "answers", sa.Column("published_at", sa.Double, server_default=last and repr(last))
    )


def _fill_spending(op: Operations) -> None:
    """Format 1 has each job's dollars, which count on the day that it began, and no tokens."""

    def read(columns: str, table: str, rest: str = "") -> Sequence[Any]:
        query = sa.text(f"SELECT {columns} FROM {PREFIX}{table} {rest}").columns(by_bucket=sa.JSON)
        return op.get_bind().execute(query).all()

    began = {
        f"batch:{b}:{job}": at for b, job, at in read("batch, job, min(started_at)", "jobs", "GROUP BY 1, 2")
    }
    models = defaultdict(set)
    for batch, job, model in read("batch, job, model", "origins"):
        models[f"batch:{batch}:{job}"].add(model)
    rows = []
    for tally in read("ledger, holder, new_replies, unpriced, spent_usd, by_bucket", "tallies"):
        # A step that was killed left no counts by bucket.
        billed = sum(bucket["replies"] for bucket in (tally.by_bucket or {}).values()) or tally.new_replies
        if tally.ledger in began and (billed or tally.spent_usd or tally.unpriced):
            rows.append(
                {
                    "batch": int(tally.ledger.split(":")[1]),
                    "holder": f"{FORMAT_1_HOLDER}{tally.ledger}:{tally.holder}",
                    "day": datetime.fromtimestamp(began[tally.ledger], UTC).date().isoformat(),
                    "model": " or ".join(sorted(models[tally.ledger])),
                    "billed": max(billed, tally.unpriced),
                    "unpriced": tally.unpriced,
                    "input_tokens": 0,
                    "output_tokens": 0,
                    "cost_usd": tally.spent_usd,
                }
            )
    if rows:
        op.bulk_insert(sa.table(PREFIX + "spending", *map(sa.column, rows[0])), rows)


def _add_spending_and_row_states(op: Operations) -> None:
    """Part of format 2."""
    for table, name, kind, default in (
        ("failed_attempts", "origin", sa.Integer, None),
        ("failed_attempts", "cost_usd", sa.Double, None),
        ("failed_attempts", "state", sa.Text, "failing"),
        ("failed_attempts", "failed_at", sa.Double, "0"),
        ("tallies", "period", sa.Text, ""),
        ("tallies", "lost", sa.BigInteger, "0"),
        ("tallies", "overrun_usd", sa.Double, "0"),
        ("submissions", "period", sa.Text, None),
    ):
        op.add_column(PREFIX + table, sa.Column(name, kind, nullable=default is None, server_default=default))
    op.alter_column(PREFIX + "submissions", "wish", new_column_name="instruction")
    for outcome, state in (("permanent", "rejected"), ("quarantined", "asked_again")):
        op.execute(f"UPDATE {PREFIX}failed_attempts SET state = '{state}' WHERE outcome = '{outcome}'")
    submissions = sa.table(PREFIX + "submissions", sa.column("token"), sa.column("rows", sa.LargeBinary))
    for (token,) in op.get_bind().execute(sa.select(submissions.c.token)).all():
        this = submissions.c.token == token
        rows = msgpack.decode(op.get_bind().execute(sa.select(submissions.c.rows).where(this)).scalar_one())
        for row in rows:
            never_tried, asked_again = row[5:7]
            row[5:7] = "asked_again" if asked_again else "new" if never_tried else "failed_before", None
        op.execute(submissions.update().where(this).values(rows=msgpack.encode(rows)))
    counts = ("billed", "unpriced", "input_tokens", "output_tokens")
    op.create_table(
        PREFIX + "spending",
        sa.Column("batch", sa.Integer, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("holder", "day", "model")),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in counts),
        sa.Column("cost_usd", sa.Double, nullable=False),
    )


def _add_upserted_rows(op: Operations) -> None:
    """Part of format 2."""
    table = op.create_table(
        PREFIX + "upserted",
        sa.Column("batch", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("row_id", sa.LargeBinary, primary_key=True),
        *(sa.Column(name, sa.LargeBinary, nullable=False) for name in ("ids", "inputs")),
        *(sa.Column(name, sa.LargeBinary) for name in ("older_id", "failed_key")),
    )
    failed = sa.text("failed_key IS NOT NULL")
    op.create_index(
        f"{table.name}_failures", table.name, ["batch", "scope"], sqlite_where=failed, postgresql_where=failed
    )


def _give_jobs_a_deployment(op: Operations) -> None:
    """The key changes, so the table is made anew. A verdict was the text "<mode>: <reason>"."""
    jobs = [dict(job) for job in op.get_bind().execute(sa.text(f"SELECT * FROM {PREFIX}jobs")).mappings()]
    for job in jobs:
        mode, _, reason = (job["verdict"] or "").partition(": ")
        job |= {"deployment": "", "verdict": {"mode": mode, "reason": reason} if mode else None}
    op.drop_table(PREFIX + "jobs")
    table = op.create_table(
        PREFIX + "jobs",
        sa.Column("batch", sa.Integer, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("period", "deployment", "job")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("plan", "digest")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("started_at", "active_at")),
        sa.Column("verdict", sa.JSON(none_as_null=True)),
    )
    op.bulk_insert(table, jobs)


def _move_columns_to_state(op: Operations) -> None:
    """Format 1 knew the result's column names, and not their types."""
    state = op.create_table(
        PREFIX + "state",
        sa.Column("batch", sa.Integer, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("deployment", "period", "name")),
        sa.Column("value", sa.JSON, nullable=False),
    )
    old = sa.table(PREFIX + "batches", sa.column("id"), sa.column("result_columns", sa.JSON))
    place = {"deployment": "", "period": "", "name": "result_columns"}
    op.bulk_insert(
        state,
        [
            {"batch": id, **place, "value": {"columns": [[name, None] for name in names]}}
            for id, names in op.get_bind().execute(old.select()).all()
            if names
        ],
    )
    with op.batch_alter_table(old.name) as batches:
        batches.drop_column("result_columns")


# A store's format version is the number of steps that it has been through.
STEPS: list[Callable[[Operations], None]] = [_create_tables, _add_deployments]


def migrate(db: Database) -> str:
    """Run the missing steps, all or none, and return the store's id."""
    store_id, version = db.read(_identity)
    if version > len(STEPS):
        raise BatchError(
            f"The store at {db.name} has format {version}, and this release reads up to {len(STEPS)}. "
            "Upgrade perf-dagster."
        )
    if version == len(STEPS):
        return store_id

    def upgrade(connection: sa.Connection) -> str:
        store_id, version = _identity(connection)  # another run may have got the lock first
        if 0 < version < len(STEPS) and connection.scalar(live_owners(db).limit(1)):
            raise BatchError(
                f"A run of an earlier release is using the store at {db.name}, and would lose its replies "
                "if the store were upgraded now. Try again when it has ended."
            )
        if version:
            run_steps(connection, version)
        else:  # the same tables, without the fifth of a second that importing Alembic takes
            metadata.create_all(connection, checkfirst=False)
        connection.execute(identity.delete())
        connection.execute(identity.insert().values(store_id=store_id, version=max(version, len(STEPS))))
        return store_id

    return db.write(upgrade, lock="migration")


def run_steps(connection: sa.Connection, version: int) -> None:
    """Those that a store of this version has not been through."""
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    for step in STEPS[version:]:
        step(Operations(MigrationContext.configure(connection)))


def _identity(connection: sa.Connection) -> tuple[str, int]:
    if not sa.inspect(connection).has_table(identity.name):
        return uuid.uuid4().hex, 0
    store_id, version = connection.execute(sa.select(identity.c.store_id, identity.c.version)).one()
    return store_id, version
