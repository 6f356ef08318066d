"""Claims on work, held for as long as their owner keeps up a heartbeat."""

import threading
import time
import uuid
from collections.abc import Sequence

import sqlalchemy as sa

from perf_dagster.store.database import Database, StoreError, pieces
from perf_dagster.store.schema import claims, owners

LEASE_S = 15.0
BEATS_PER_LEASE = 8
# An owner stops sending a little before others may take over, to allow for a send that is under way.
TRUSTED_SHARE = 0.8


class Lease:
    """One owner. Whoever claims next deletes an owner that has expired, and its claims go with it.

    So a lease is lost whole or not at all, and one that lapsed unnoticed can still be renewed.
    """

    def __init__(self, db: Database) -> None:
        self.owner = uuid.uuid4().hex
        self.lost = False
        self._db = db
        self._closed = threading.Event()
        self._trusted_until = time.monotonic() + LEASE_S * TRUSTED_SHARE
        db.execute(
            db.dialect.insert(owners)
            .values(id=self.owner, expires_at=db.now + LEASE_S)
            .on_conflict_do_nothing()
        )
        threading.Thread(target=self._beat, name="perf-dagster-lease", daemon=True).start()

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def holds(self) -> bool:
        """By our own clock, nobody can have taken over."""
        return time.monotonic() < self._trusted_until and not self.lost

    def claim(self, batch: int, scopes: Sequence[bytes]) -> list[bytes]:
        """Claim those of the scopes that are free, and return those that are now ours."""

        def claim(connection: sa.Connection) -> list[bytes]:
            if not self.renew_if_ours(connection):
                return []
            connection.execute(owners.delete().where(owners.c.expires_at < self._db.now))
            self._db.insert_many(
                connection, claims.c, [(batch, scope, self.owner) for scope in sorted(scopes)]
            )
            return [
                scope
                for piece in pieces(scopes)
                for scope in connection.scalars(sa.select(claims.c.scope).where(self._ours(batch, piece)))
            ]

        return self._db.write(claim)

    def release(self, batch: int, scopes: Sequence[bytes]) -> None:
        if scopes:
            self._db.execute(*(claims.delete().where(self._ours(batch, piece)) for piece in pieces(scopes)))

    def renew_if_ours(self, connection: sa.Connection) -> bool:
        """The fence: when it is true, no takeover can happen before this transaction ends."""
        renewal = owners.update().where(owners.c.id == self.owner).values(expires_at=self._db.now + LEASE_S)
        if connection.execute(renewal).rowcount == 0:
            self.lost = True
        return not self.lost

    def close(self) -> None:
        self._closed.set()
        self._db.execute(owners.delete().where(owners.c.id == self.owner))

    def _ours(self, batch: int, scopes: Sequence[bytes]) -> sa.ColumnElement[bool]:
        return sa.and_(claims.c.batch == batch, claims.c.owner == self.owner, claims.c.scope.in_(scopes))

    def _beat(self) -> None:
        def renew(connection: sa.Connection) -> float:
            asked_at = time.monotonic()
            self.renew_if_ours(connection)
            return asked_at

        while not self._closed.wait(LEASE_S / BEATS_PER_LEASE) and not self.lost:
            try:
                self._trusted_until = self._db.write(renew) + LEASE_S * TRUSTED_SHARE
            except StoreError:
                continue  # `holds` turns false by itself, and the next beat tries again


def live_owners(db: Database) -> sa.Select[str]:
    return sa.select(owners.c.id).where(owners.c.expires_at >= db.now)


def live_claims(db: Database, batch: int) -> sa.Select[bytes]:
    return sa.select(claims.c.scope).where(claims.c.batch == batch, claims.c.owner.in_(live_owners(db)))
