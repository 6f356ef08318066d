"""One batch's paid replies, and the failures to get them."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict, astuple

from perf_dagster.policy import VIRTUAL_BUCKETS, bucket_of
from perf_dagster.store.database import Database, pieces, replace_where
from perf_dagster.store.schema import answers, failed_attempts, origins

# An answer's id is its row's stripe (1 byte), the hash of its key (15) and its fingerprint (16). The
# stripe is the key's bucket of a fixed 256, whatever `buckets` is, and it leads so that writes stay local.
STRIPES = VIRTUAL_BUCKETS
ROW_BYTES = 16
FINGERPRINT_BYTES = 16
ID_BYTES = ROW_BYTES + FINGERPRINT_BYTES
STRIPE_PREFIXES = [bytes([stripe]) for stripe in range(STRIPES)]

DISTILLED = "distilled"  # the model of a classifier's labels
FEWEST_IN_A_STRETCH = 200  # fewer ids are looked up by name

_IF_NEWER = replace_where(answers.c, "old.revision < excluded.revision")
_UNLESS_OLDER = replace_where(failed_attempts.c, "old.revision <= excluded.revision")


def answer_id(key: str, fingerprint: bytes) -> bytes:
    key_hash = hashlib.sha256(key.encode(errors="surrogatepass")).digest()
    return STRIPE_PREFIXES[bucket_of(key)] + key_hash[: ROW_BYTES - 1] + fingerprint


def label_id(id: bytes) -> bytes:
    """Where a classifier's label is kept, when it stands in for this answer; and the other way round."""
    return id[:-1] + bytes([id[-1] ^ 0x80])


class Origin(Struct, frozen=True):
    job: str
    definition: str
    format: str
    model: str
    output_cap: int | None
    by_batch_api: bool


class StoredReply(Struct, gc=False):
    """It is the row's answer if the output accepts it."""

    id: bytes
    revision: int
    origin: int | None
    attempts: int  # 0 for a copy of a twin's answer
    cut_off: bool
    bought_at: float
    cost_usd: float | None
    reply: bytes
    published_at: float | None = None


class FailedAttempt(Struct, gc=False):
    id: bytes
    revision: int
    job: str
    outcome: str
    cause: str
    message: str
    attempts: int
    reply: str | None = None
    origin: int | None = None
    cost_usd: float | None = None
    state: str = "failing"
    failed_at: float = 0.0

    def __post_init__(self) -> None:
        self.message = _storable(self.message)
        self.reply = self.reply and _storable(self.reply)


def _storable(text: str) -> str:
    """A provider may say anything, and PostgreSQL's text holds no NUL and no half character."""
    return text.replace("\0", "").encode(errors="replace").decode()


class Answers:
    def __init__(self, db: Database, batch: int) -> None:
        self._db = db
        self._batch = batch

    def save(self, connection: sa.Connection, new: Sequence[StoredReply]) -> None:
        """Keep each answer, unless its row has one of the same or a later revision."""
        self._db.insert_many(connection, answers.c, self._rows(new), _IF_NEWER)

    def save_failed_attempts(self, connection: sa.Connection, new: Sequence[FailedAttempt]) -> None:
        self._db.insert_many(connection, failed_attempts.c, self._rows(new), _UNLESS_OLDER)

    def _rows(self, records: Sequence[StoredReply] | Sequence[FailedAttempt]) -> list[tuple[Any, ...]]:
        # PostgreSQL refuses a statement that names one row twice.
        return list({record.id: (self._batch, *astuple(record)) for record in records}.values())

    def find(self, ids: Sequence[bytes], *columns: str) -> dict[bytes, Any]:
        """The stored answers among `ids`, each as a row of its id and the named columns."""
        return {row[0]: row for row in self._select(answers, ("id", *columns), ids)}

    def existing(self, ids: Sequence[bytes]) -> set[bytes]:
        return {row[0] for row in self._select(answers, ["id"], ids)}

    def find_failed_attempts(self, ids: Sequence[bytes]) -> dict[bytes, FailedAttempt]:
        return {
            row[0]: FailedAttempt(*row)
            for row in self._select(failed_attempts, FailedAttempt.__struct_fields__, ids)
        }

    def _select(self, table: sa.Table, columns: Sequence[str], ids: Sequence[bytes]) -> list[Any]:
        """`columns` start with the id."""
        ours, dialect = f"FROM {table.name} WHERE batch = {self._batch} AND id", self._db.dialect
        select = f"SELECT {', '.join(columns)} {ours}"
        found: list[Any] = []
        for piece in pieces(ids):
            # A plan's rows come in order of id, and reading their stretch of the index is several
            # times quicker than seeking each, unless it mostly holds other rows.
            ends, limit = (min(piece), max(piece)), 3 * len(piece) // 2
            count = f"SELECT count(*) FROM (SELECT 1 {ours} {dialect.between} LIMIT {limit}) AS stretch"
            if len(piece) >= FEWEST_IN_A_STRETCH and self._db.sql_rows(count, ends)[0][0] < limit:
                wanted = set(piece)
                stretch = self._db.sql_rows(f"{select} {dialect.between}", ends)
                found += [row for row in stretch if row[0] in wanted]
            else:
                among, parameters = dialect.among(piece)
                found += self._db.sql_rows(f"{select} {among}", parameters)
        return found

    def in_stripe(self, stripe: int, *columns: str, limit: int | None = None) -> Sequence[Any]:
        low = STRIPE_PREFIXES[stripe]
        return self._db.rows(
            sa.select(answers.c.id, *answers.c[columns])
            .where(answers.c.batch == self._batch, answers.c.id.between(low, low + b"\xff" * ID_BYTES))
            .limit(limit)
        )

    def latest_origins(self, ids: Sequence[bytes]) -> Iterator[int | None]:
        """For each id, the newest origin among the answers to its key, under any fingerprint."""
        for piece in pieces(ids):
            ranges = [(id[:ROW_BYTES], id[:ROW_BYTES] + b"\xff" * FINGERPRINT_BYTES) for id in piece]
            relation, parameters = self._db.dialect.relation([answers.c.id, answers.c.id], ranges)
            sql = (
                f"SELECT (SELECT max(origin) FROM {answers.name} WHERE batch = {self._batch} "
                f"AND id BETWEEN given.column1 AND given.column2) FROM {relation}"
            )
            yield from (origin for (origin,) in self._db.sql_rows(sql, parameters))

    def count(self, *, bought_after: float | None = None) -> int:
        query = sa.select(sa.func.count()).where(answers.c.batch == self._batch)
        if bought_after is not None:
            query = query.where(answers.c.bought_at > bought_after)
        return int(self._db.value(query))

    def any_bought_by(self, definition: str) -> bool:
        ours = sa.select(origins.c.id).where(
            origins.c.batch == self._batch, origins.c.definition == definition
        )
        bought = sa.exists().where(answers.c.batch == self._batch, answers.c.origin.in_(ours))
        return bool(self._db.value(sa.select(bought)))

    def delete(self, ids: Sequence[bytes]) -> None:
        for piece in pieces(ids):
            self._db.execute(
                *(
                    table.delete().where(table.c.batch == self._batch, table.c.id.in_(piece))
                    for table in (answers, failed_attempts)
                )
            )

    def forget_overcome_failures(self) -> None:
        answered = sa.exists().where(
            answers.c.batch == failed_attempts.c.batch,
            answers.c.id == failed_attempts.c.id,
            answers.c.revision >= failed_attempts.c.revision,
        )
        self._db.execute(failed_attempts.delete().where(failed_attempts.c.batch == self._batch, answered))

    def add_origin(self, origin: Origin) -> int:
        insert = origins.insert().values(batch=self._batch, **asdict(origin))
        added: Any = self._db.write(lambda connection: connection.execute(insert).inserted_primary_key)
        return int(added.id)

    def origins(self) -> Origins:
        return Origins(self._db, self._batch)


class Origins(dict[int, Origin]):
    """A batch's origins by id. An overlapping run may add one at any time, so a miss reads again."""

    def __init__(self, db: Database, batch: int) -> None:
        self._db = db
        self._batch = batch
        self._load()

    def __missing__(self, id: int) -> Origin:
        return self._load()[id]

    def _load(self) -> dict[int, Origin]:
        query = sa.select(origins.c.id, *origins.c[Origin.__struct_fields__])
        found = {
            id: Origin(*rest) for id, *rest in self._db.rows(query.where(origins.c.batch == self._batch))
        }
        self.update(found)
        return found
