"""The record of rows that are out in a provider's batch."""

from collections.abc import Sequence
from enum import IntEnum, StrEnum

import sqlalchemy as sa
from msgspec import Struct, convert, msgpack
from msgspec.structs import asdict

from perf_dagster.policy.row_state import RowState
from perf_dagster.store.database import Database
from perf_dagster.store.leases import Lease
from perf_dagster.store.ledger import Ledger
from perf_dagster.store.schema import jobs, submissions

FORGOTTEN = ""  # in place of the key of a row that was erased while it was out. No key is blank.


class Stage(StrEnum):
    PREPARED = "prepared"  # a file may have been uploaded; no batch exists
    CREATING = "creating"  # a batch may exist, under an id that we do not know
    SUBMITTED = "submitted"
    COLLECTED = "collected"  # the results are stored; only the provider's files remain
    CLOSED = "closed"  # kept so that its id is never mistaken for that of a lost batch


class Instruction(StrEnum):
    """What the user has asked of whoever is looking after a submission."""

    CANCEL = "cancel"
    FORGET = "forget"


class Submission(Struct):
    token: str
    origin: int
    endpoint: str
    account: str  # a short salted hash, to tell whether the API key has changed
    row_count: int  # of requests, which with `pack` hold several rows
    stage: Stage = Stage.PREPARED
    changed_at: float = 0.0
    file_id: str | None = None
    provider_id: str | None = None
    instruction: Instruction | None = None
    period: str | None = None


class Packing(IntEnum):
    NONE = 0
    ALLOWED = 1
    SAMPLE = 2  # it is asked in a pack only so that the answer can be compared


class SubmittedRow(Struct, array_like=True, gc=False):
    id: bytes
    revision: int
    bucket: int
    key: str
    attempts: int = 0  # in this job
    state: RowState = RowState.NEW
    last_cause: str | None = None  # of the failure that the row was last blamed for
    paid_usd: float | None = 0.0  # for its unusable replies in this job
    bound_usd: float = 0.0  # the most that its call should cost; worked out only under a cost cap
    packing: Packing = Packing.NONE
    prompt_bytes: int = 0  # of a packed row, for its share of the cost
    follows: bool = False  # in a submission: it shares the request of the row before it


class LeaseLostError(Exception):
    """Another owner has taken over, so the write was refused."""


class Submissions:
    def __init__(self, db: Database, batch: int) -> None:
        self._db = db
        self._batch = batch

    def open(self) -> list[Submission]:
        query = sa.select(*submissions.c[Submission.__struct_fields__]).where(
            submissions.c.batch == self._batch, submissions.c.stage != Stage.CLOSED
        )
        return [convert(row, Submission, from_attributes=True) for row in self._db.rows(query)]

    def rows(self, submission: Submission) -> list[SubmittedRow]:
        """Empty once the submission is closed."""
        data = self._db.value(sa.select(submissions.c.rows).where(submissions.c.token == submission.token))
        return msgpack.decode(data, type=list[SubmittedRow])

    def known_provider_ids(self) -> set[str]:
        """Of every batch in the store: they may share an account."""
        query = sa.select(submissions.c.provider_id).where(submissions.c.provider_id.is_not(None))
        return {id for (id,) in self._db.rows(query)}

    def instruct(self, instruction: Instruction) -> None:
        """Leave an instruction on every open submission."""
        still_open = (submissions.c.batch == self._batch) & (submissions.c.stage != Stage.CLOSED)
        self._db.execute(submissions.update().where(still_open).values(instruction=instruction.value))

    def drop_instruction(self, submission: Submission) -> None:
        same = (submissions.c.token == submission.token) & (
            submissions.c.instruction == submission.instruction
        )
        self._db.execute(submissions.update().where(same).values(instruction=None))

    def cancelled_during(self, job: str) -> bool:
        """Whether a submission that the user has cancelled was open at any time since the job began."""
        began = sa.select(sa.func.min(jobs.c.started_at)).where(
            jobs.c.batch == self._batch, jobs.c.job == job
        )
        cancelled = sa.exists().where(
            submissions.c.batch == self._batch,
            submissions.c.instruction == Instruction.CANCEL,
            (submissions.c.stage != Stage.CLOSED) | (submissions.c.changed_at >= began.scalar_subquery()),
        )
        return bool(self._db.value(sa.select(cancelled)))

    def save_if_held(
        self,
        lease: Lease,
        submission: Submission,
        rows: list[SubmittedRow] | None = None,
        settle: Sequence[Ledger] = (),
    ) -> None:
        values = asdict(submission) | {"changed_at": self._db.now, "stage": submission.stage.value}
        del values["instruction"]  # the user's to write
        if rows is not None:
            values["rows"] = msgpack.encode(rows)

        def save(connection: sa.Connection) -> None:
            if not lease.renew_if_ours(connection):
                raise LeaseLostError
            update = submissions.update().where(submissions.c.token == submission.token).values(values)
            if connection.execute(update).rowcount == 0:
                connection.execute(submissions.insert().values(batch=self._batch, **values))
            for ledger in settle:
                ledger.settle(connection)

        self._db.write(save)
