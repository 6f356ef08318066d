"""The store's tables as they are today. Every change here needs a step in `migrations.py`."""

import sqlalchemy as sa

# The prefix lets the store share a PostgreSQL database with Dagster's own tables.
PREFIX = "perf_dagster_"
# Users' own stores and ledgers have names apart from those of batches.
BATCH_PREFIX, USER_PREFIX = "batch:", "user:"
FORMAT_1_HOLDER = "format 1:"  # starts the holder of spending that was recorded before that table existed

metadata = sa.MetaData()


def _table(name: str, *items: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(PREFIX + name, metadata, *items)


def _part_of_plan() -> sa.Column[int]:
    return sa.Column("plan", sa.ForeignKey(plans.c.id, ondelete="CASCADE"), primary_key=True)


identity = _table(
    "identity",
    sa.Column("store_id", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("copied", sa.Text),  # in a copy: the checksum of its contents when it was made
)

batches = _table(
    "batches",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
)

# What one deployment remembers about a batch from run to run, such as the changes that it has accepted.
state = _table(
    "state",
    sa.Column("batch", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("deployment", sa.Text, primary_key=True),
    sa.Column("period", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.JSON, nullable=False),
)

# What many answers have in common: the job and definition that bought them, and how to read them.
origins = _table(
    "origins",
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("batch", sa.Integer, nullable=False, index=True),
    sa.Column("job", sa.Text, nullable=False),
    sa.Column("definition", sa.Text, nullable=False),
    sa.Column("format", sa.Text, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("output_cap", sa.Integer),
    sa.Column("by_batch_api", sa.Boolean, nullable=False),
)

# An answer is replaced only by one of a higher revision. So a plan can ask for a new answer without
# deleting the old one, and of two writers of one revision the first wins.
answers = _table(
    "answers",
    sa.Column("batch", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("id", sa.LargeBinary, primary_key=True),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("origin", sa.Integer),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("cut_off", sa.Boolean, nullable=False),
    sa.Column("bought_at", sa.Double, nullable=False),
    sa.Column("cost_usd", sa.Double),
    sa.Column("reply", sa.LargeBinary, nullable=False),
    sa.Column("published_at", sa.Double),  # when a published table last had it; set as it leaves one
)

# The last failure to get a revision of an answer.
failed_attempts = _table(
    "failed_attempts",
    sa.Column("batch", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("id", sa.LargeBinary, primary_key=True),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("job", sa.Text, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("cause", sa.Text, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("reply", sa.Text),  # of an unusable renewal, which leaves the old answer in place
    sa.Column("origin", sa.Integer),  # of that reply
    sa.Column("cost_usd", sa.Double),  # of the replies that this job bought for the row
    sa.Column("state", sa.Text, nullable=False, server_default="failing"),  # see policy/row_state.py
    sa.Column("failed_at", sa.Double, nullable=False, server_default="0"),
)

# A plan with no sequence number is a draft that is still being written.
plans = _table(
    "plans",
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("batch", sa.Integer, nullable=False),
    sa.Column("period", sa.Text, nullable=False),
    sa.Column("planned_at", sa.Double, nullable=False),
    sa.Column("published", sa.Boolean, nullable=False),
    sa.Column("sequence", sa.Integer),
    sa.Column("digest", sa.Text),
    sa.Column("replacements", sa.Text),
    sa.Column("definition", sa.Text),
    sa.Column("summary", sa.JSON),
    sa.Column("deployment", sa.Text, nullable=False, server_default=""),
    sa.Index(PREFIX + "plans_of_period", "batch", "period"),
)

plan_parts = _table(
    "plan_parts",
    _part_of_plan(),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("first_stripe", sa.Integer, nullable=False),
    sa.Column("last_stripe", sa.Integer, nullable=False),
    sa.Column("row_count", sa.Integer, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

plan_files = _table(
    "plan_files",
    _part_of_plan(),
    sa.Column("sha256", sa.Text, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

# Rows that take a copy of another row's answer, under `dedupe`.
plan_duplicates = _table(
    "plan_duplicates",
    _part_of_plan(),
    sa.Column("id", sa.LargeBinary, primary_key=True),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("source_id", sa.LargeBinary, nullable=False),
    sa.Column("source_revision", sa.Integer, nullable=False),
)

jobs = _table(
    "jobs",
    sa.Column("batch", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("period", sa.Text, primary_key=True),
    sa.Column("deployment", sa.Text, primary_key=True),
    sa.Column("job", sa.Text, primary_key=True),
    sa.Column("plan", sa.Text, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("active_at", sa.Double, nullable=False),
    sa.Column("verdict", sa.JSON(none_as_null=True)),
)

owners = _table(
    "owners",
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("expires_at", sa.Double, nullable=False),
)

claims = _table(
    "claims",
    sa.Column("batch", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("scope", sa.LargeBinary, primary_key=True),
    sa.Column("owner", sa.ForeignKey(owners.c.id, ondelete="CASCADE"), nullable=False, index=True),
)

# A ledger is the sum of its holders' rows. Each writes only its own totals, so a write is safe to repeat.
tallies = _table(
    "tallies",
    sa.Column("ledger", sa.Text, primary_key=True),
    sa.Column("holder", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text),
    sa.Column("first_attempts", sa.BigInteger, nullable=False),
    sa.Column("retries", sa.BigInteger, nullable=False),
    sa.Column("new_replies", sa.BigInteger, nullable=False),
    sa.Column("new_failures", sa.BigInteger, nullable=False),
    sa.Column("unpriced", sa.BigInteger, nullable=False),
    sa.Column("spent_usd", sa.Double, nullable=False),
    sa.Column("charged_usd", sa.Double, nullable=False),
    sa.Column("granted_usd", sa.Double, nullable=False),
    sa.Column("by_bucket", sa.JSON),
    sa.Column("period", sa.Text, nullable=False, server_default=""),
    sa.Column("lost", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("overrun_usd", sa.Double, nullable=False, server_default="0"),
)

# What was billed, by UTC day and model. Nothing deletes from it, and it holds nothing of any row.
# As with tallies, each holder writes only its own totals.
spending = _table(
    "spending",
    sa.Column("batch", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("holder", sa.Text, primary_key=True),
    sa.Column("day", sa.Text, primary_key=True),
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("billed", sa.BigInteger, nullable=False),  # rows, each time that one was or may have been
    sa.Column("unpriced", sa.BigInteger, nullable=False),  # those of them whose cost is unknown
    sa.Column("input_tokens", sa.BigInteger, nullable=False),
    sa.Column("output_tokens", sa.BigInteger, nullable=False),
    sa.Column("cost_usd", sa.Double, nullable=False),
)

senders = _table(
    "senders",
    sa.Column("scope", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("expires_at", sa.Double, nullable=False),
    sa.Column("fraction", sa.Double, nullable=False),
    sa.Column("report", sa.LargeBinary, nullable=False),
)

# Rows that are out in a provider's batch, from the intent to create it until it is collected.
submissions = _table(
    "submissions",
    sa.Column("token", sa.Text, primary_key=True),
    sa.Column("batch", sa.Integer, nullable=False),
    sa.Column("origin", sa.Integer, nullable=False),
    sa.Column("endpoint", sa.Text, nullable=False),
    sa.Column("account", sa.Text, nullable=False),
    sa.Column("instruction", sa.Text),
    sa.Column("stage", sa.Text, nullable=False),
    sa.Column("changed_at", sa.Double, nullable=False),
    sa.Column("file_id", sa.Text),
    sa.Column("provider_id", sa.Text),
    sa.Column("row_count", sa.Integer, nullable=False),
    sa.Column("rows", sa.LargeBinary, nullable=False),
    sa.Column("period", sa.Text),  # null if format 1 submitted it
)

# A line for each row of a table that is upserted. `scope` stands for a deployment and a period.
upserted = _table(
    "upserted",
    sa.Column("batch", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("row_id", sa.LargeBinary, primary_key=True),
    sa.Column("ids", sa.LargeBinary, nullable=False),
    sa.Column("older_id", sa.LargeBinary),
    sa.Column("inputs", sa.LargeBinary, nullable=False),
    sa.Column("failed_key", sa.LargeBinary),
)
_failed = upserted.c.failed_key.is_not(None)
sa.Index(
    PREFIX + "upserted_failures",
    *upserted.c["batch", "scope"],
    sqlite_where=_failed,
    postgresql_where=_failed,
)
