"""Divides one endpoint and model's limits among all the steps that are sending to it."""

import uuid

import sqlalchemy as sa
from msgspec import Struct

from perf_dagster.store.database import Database
from perf_dagster.store.schema import senders

SILENT_FOR_S = 5.0


class Share(Struct, frozen=True):
    fraction: float
    peer_reports: list[bytes]


class Sender:
    def __init__(self, db: Database, scope: str) -> None:
        self._db = db
        self._scope = scope
        self._id = uuid.uuid4().hex
        self.is_alone = False

    def check_in(self, report: bytes, *, in_use: float, wants_more: bool = True) -> Share:
        """Take an equal share, or what the others have let go of so far.

        `in_use` is the fraction that our calls in flight occupy: it stays ours until they end.
        """

        def check_in(connection: sa.Connection) -> Share:
            here = senders.c.scope == self._scope
            connection.execute(
                senders.delete().where(
                    here, (senders.c.id == self._id) | (senders.c.expires_at < self._db.now)
                )
            )
            peers = connection.execute(sa.select(senders.c.fraction, senders.c.report).where(here)).all()
            self.is_alone = not peers
            free = 1 - sum(peer.fraction for peer in peers)
            # A sender that is only waiting for its last replies leaves an empty report.
            reports = [peer.report for peer in peers if peer.report]
            fraction = max(0.0, min(free, 1 / (len(reports) + 1))) if wants_more or not peers else 0.0
            connection.execute(
                senders.insert().values(
                    scope=self._scope,
                    id=self._id,
                    expires_at=self._db.now + SILENT_FOR_S,
                    fraction=max(fraction, in_use),
                    report=report if wants_more else b"",
                )
            )
            return Share(fraction, reports)

        return self._db.write(check_in, lock=self._scope)

    def leave(self) -> None:
        self._db.execute(senders.delete().where(senders.c.scope == self._scope, senders.c.id == self._id))
