"""Says whether work is fresh, in flight or done, and claims it: for batches, and for users' own assets."""

import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta

import sqlalchemy as sa
from msgspec import Struct

from perf_dagster.policy import IdempotencyLookup, IdempotencyState
from perf_dagster.store.answers import (
    FINGERPRINT_BYTES,
    ID_BYTES,
    STRIPE_PREFIXES,
    Answers,
    FailedAttempt,
    StoredReply,
    answer_id,
)
from perf_dagster.store.database import Database, pieces
from perf_dagster.store.leases import Lease, live_claims
from perf_dagster.store.schema import claims

FRESH = IdempotencyLookup(IdempotencyState.FRESH)
DONE = IdempotencyLookup(IdempotencyState.DONE)
IN_FLIGHT = IdempotencyLookup(IdempotencyState.IN_FLIGHT)


class Key(Struct, frozen=True, gc=False):
    """A batch's rows are claimed a stripe at a time. A text key is a scope by itself, and so is a stripe."""

    id: bytes
    scope: bytes  # what is claimed to work on it
    revision: int = 0  # it is done once its answer has reached this


type Keys = Sequence[str] | Sequence[Key]


class IdempotencyStore:
    """Do the work for a key only when `begin` says `fresh`, then `complete` it.

    A key that was begun stays in flight until it is completed, this store is closed, or its process
    has been dead for the length of a lease. A result lasts for `window`, or for good without one.
    """

    def __init__(
        self, db: Database, batch: int, window: timedelta | None = None, lease: Lease | None = None
    ) -> None:
        """Without a `lease`, it takes one when it needs one, and another if that is lost."""
        if window is not None and not (isinstance(window, timedelta) and window > timedelta(0)):
            raise ValueError(f"window must be a positive timedelta or None, not {window!r}")
        self._db = db
        self._batch = batch
        self._window = window
        self._answers = Answers(db, batch)
        self._lease = self._given_lease = lease
        self._begun: dict[bytes, Lease] = {}  # by scope
        self._lock = threading.RLock()

    def peek(self, key: str) -> IdempotencyLookup:
        """Look a key up without claiming it."""
        return self.peek_many([key])[0]

    def begin(self, key: str) -> IdempotencyLookup:
        """Look a key up, and claim it if it is fresh."""
        return self.begin_many([key])[0]

    def complete(self, key: str, result: str) -> None:
        self.complete_many({key: result})

    def size(self) -> int:
        """How many keys are done or in flight."""
        claimed = [Key(scope, scope) for (scope,) in self._db.rows(live_claims(self._db, self._batch))]
        return self._answers.count(bought_after=self._expiry()) + len(claimed) - len(self._done(claimed))

    def peek_many(self, keys: Keys) -> list[IdempotencyLookup]:
        keys = _resolved(keys)
        # The rows of a stripe that we have begun are ours to work on, so for us they are fresh.
        scopes = list({key.scope for key in keys if key.id == key.scope or key.scope not in self._begun})
        # Claims are read first: a key that is completed between the two reads must not look fresh.
        claimed = self._claimed(scopes) if scopes else set()
        done = self._done(keys)
        return [done.get(key.id, IN_FLIGHT if key.scope in claimed else FRESH) for key in keys]

    def begin_many(self, keys: Keys) -> list[IdempotencyLookup]:
        keys = _resolved(keys)
        with self._lock:
            if self._lease is None or (self._lease.lost and self._given_lease is None):
                self._lease = Lease(self._db)
            lease = self._lease
            done = self._done(keys)
            wanted = {
                key.scope for key in keys if key.id not in done and self._begun.get(key.scope) is not lease
            }
            won = set(lease.claim(self._batch, list(wanted))) if wanted else set()
            done_meanwhile = self._done([key for key in keys if key.scope in won])
            lease.release(self._batch, list(done_meanwhile))
            done |= done_meanwhile

            def look_up(key: Key) -> IdempotencyLookup:
                if key.id in done or key.scope not in won:
                    return done.get(key.id, IN_FLIGHT)
                won.remove(key.scope)  # a key that is named twice is fresh once
                self._begun[key.scope] = lease
                return FRESH

            return [look_up(key) for key in keys]

    def complete_many(self, results: Mapping[str, str]) -> None:
        """Store results. One whose claim was taken over is kept only if the key has no other."""
        for text, result in results.items():
            if not isinstance(result, str):
                raise ValueError(f"The result for {text!r} must be text, not {type(result).__name__}")
        keys = _resolved(list(results))
        with self._lock:
            if self._lease is not None:
                self._db.write(self._lease.renew_if_ours)  # to learn whether it is lost
            late = self._done([key for key in keys if key.id in self._begun and self._begun[key.id].lost])
            stored = self._answers.find([key.id for key in keys], "revision")
            now = self._db.clock()
            replies = []
            for key, result in zip(keys, results.values(), strict=True):
                revision = stored[key.id].revision + 1 if key.id in stored else 0
                raw = result.encode(errors="surrogatepass")
                replies.append(StoredReply(key.id, revision, None, 1, False, now, None, raw))
            self.save([reply for reply in replies if reply.id not in late])
            self.release(keys)

    def save(
        self,
        replies: Sequence[StoredReply],
        failures: Sequence[FailedAttempt] = (),
        also: Callable[[sa.Connection], None] | None = None,
    ) -> None:
        """One transaction. A paid reply is worth keeping whoever has its row by now; a failure is not."""

        def save(connection: sa.Connection) -> None:
            self._answers.save(connection, replies)
            if failures and self._lease is not None and self._lease.renew_if_ours(connection):
                self._answers.save_failed_attempts(connection, failures)
            if also is not None:
                also(connection)

        self._db.write(save)

    def release(self, keys: Keys) -> None:
        """Give up the claims on these keys."""
        with self._lock:
            scopes = [key.scope for key in _resolved(keys) if self._begun.pop(key.scope, None)]
            if self._lease is not None:
                self._lease.release(self._batch, scopes)

    def close(self) -> None:
        """Give up the keys that were begun and not completed."""
        with self._lock:
            if self._lease is not None:
                self._lease.close()
            self._lease = None
            self._begun.clear()

    def _claimed(self, scopes: Sequence[bytes]) -> set[bytes]:
        live = live_claims(self._db, self._batch)
        if scopes[0] in STRIPE_PREFIXES:  # so few that reading them all is quicker than naming them
            return {scope for (scope,) in self._db.rows(live)}.intersection(scopes)
        queries = (live.where(claims.c.scope.in_(piece)) for piece in pieces(scopes))
        return {scope for query in queries for (scope,) in self._db.rows(query)}

    def _expiry(self) -> float:
        return 0.0 if self._window is None else self._db.clock() - self._window.total_seconds()

    def _done(self, keys: Sequence[Key]) -> dict[bytes, IdempotencyLookup]:
        """Only text keys come with their results. A batch reads its replies when it judges them.

        A stripe has no result, and is never done.
        """
        expiry = self._expiry()
        columns = ["revision", "bought_at", *(["reply"] if keys and keys[0].id == keys[0].scope else [])]
        stored = self._answers.find([key.id for key in keys if len(key.id) == ID_BYTES], *columns)
        return {
            key.id: IdempotencyLookup(DONE.state, row[3].decode(errors="surrogatepass"))
            if len(row) > 3
            else DONE
            for key in (keys if stored else ())
            if (row := stored.get(key.id)) is not None and row[1] >= key.revision and row[2] > expiry
        }


def _resolved(keys: Keys) -> list[Key]:
    return [key if isinstance(key, Key) else _text_key(key) for key in keys]


def _text_key(text: str) -> Key:
    id = answer_id(text, bytes(FINGERPRINT_BYTES))
    return Key(id, id)
