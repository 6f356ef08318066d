"""The idempotency store for users' own assets: the batches' answers and leases, behind text keys."""

import threading
from collections.abc import Mapping, Sequence
from datetime import timedelta

from perf_dagster.policy import IdempotencyLookup, IdempotencyState
from perf_dagster.store.answers import FINGERPRINT_BYTES, Answer, Answers, answer_id
from perf_dagster.store.database import Database, pieces
from perf_dagster.store.leases import Lease, live_claims
from perf_dagster.store.schema import claims

FRESH = IdempotencyLookup(IdempotencyState.FRESH)
DONE = IdempotencyLookup(IdempotencyState.DONE)
IN_FLIGHT = IdempotencyLookup(IdempotencyState.IN_FLIGHT)


class IdempotencyStore:
    """Do the work for a key only when `begin` says `fresh`, then `complete` it.

    A key that was begun stays in flight until it is completed, this store is closed, or its process
    has been dead for the length of a lease. A result lasts for `window`, or for good without one.
    """

    def __init__(self, db: Database, batch: int, window: timedelta | None = None) -> None:
        if window is not None and not (isinstance(window, timedelta) and window > timedelta(0)):
            raise ValueError(f"window must be a positive timedelta or None, not {window!r}")
        self._db = db
        self._batch = batch
        self._window = window
        self._answers = Answers(db, batch)
        self._lease: Lease | None = None
        self._begun: dict[bytes, Lease] = {}
        self._lock = threading.Lock()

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
        claimed = [scope for (scope,) in self._db.rows(live_claims(self._db, self._batch))]
        return self._answers.count(bought_after=self._expiry()) + len(claimed) - len(self._done(claimed))

    def peek_many(self, keys: Sequence[str]) -> list[IdempotencyLookup]:
        ids = _ids(keys)
        # Claims are read first: a key that is completed between the two reads must not look fresh.
        live = live_claims(self._db, self._batch)
        claimed = [
            row for piece in pieces(ids) for row in self._db.rows(live.where(claims.c.scope.in_(piece)))
        ]
        known = {scope: IN_FLIGHT for (scope,) in claimed} | self._done(ids)
        return [known.get(id, FRESH) for id in ids]

    def begin_many(self, keys: Sequence[str]) -> list[IdempotencyLookup]:
        ids = _ids(keys)
        with self._lock:
            if self._lease is None or self._lease.lost:
                self._lease = Lease(self._db)
            lease = self._lease
            done = self._done(ids)
            wanted = {id for id in ids if id not in done and self._begun.get(id) is not lease}
            won = set(lease.claim(self._batch, list(wanted))) if wanted else set()
            done_meanwhile = self._done(list(won))
            lease.release(self._batch, list(done_meanwhile))
            done |= done_meanwhile

            def look_up(id: bytes) -> IdempotencyLookup:
                if id in done or id not in won:
                    return done.get(id, IN_FLIGHT)
                won.remove(id)  # a key that is named twice is fresh once
                self._begun[id] = lease
                return FRESH

            return [look_up(id) for id in ids]

    def complete_many(self, results: Mapping[str, str]) -> None:
        """Store results. One whose claim was taken over is kept only if the key has no other."""
        for key, result in results.items():
            if not isinstance(result, str):
                raise ValueError(f"The result for {key!r} must be text, not {type(result).__name__}")
        ids = _ids(list(results))
        with self._lock:
            held = self._lease is not None and self._db.write(self._lease.renew_if_ours)
            late = self._done([id for id in ids if id in self._begun and self._begun[id].lost])
            stored = self._answers.find(ids, "revision")
            now = self._db.clock()
            new = [
                Answer(id, stored[id].revision + 1 if id in stored else 0, None, 1, False, now, None, reply)
                for id, reply in zip(ids, map(_encode, results.values()), strict=True)
                if id not in late
            ]
            self._db.write(lambda connection: self._answers.save(connection, new))
            begun = [id for id in ids if self._begun.pop(id, None)]
            if self._lease is not None and held:
                self._lease.release(self._batch, begun)

    def close(self) -> None:
        """Give up the keys that were begun and not completed."""
        with self._lock:
            if self._lease is not None:
                self._lease.close()
            self._lease = None
            self._begun.clear()

    def _expiry(self) -> float:
        return 0.0 if self._window is None else self._db.clock() - self._window.total_seconds()

    def _done(self, ids: Sequence[bytes]) -> dict[bytes, IdempotencyLookup]:
        expiry = self._expiry()
        return {
            id: IdempotencyLookup(IdempotencyState.DONE, reply.decode(errors="surrogatepass"))
            for id, bought_at, reply in self._answers.find(ids, "bought_at", "reply").values()
            if bought_at > expiry
        }


def _ids(keys: Sequence[str]) -> list[bytes]:
    return [answer_id(key, bytes(FINGERPRINT_BYTES)) for key in keys]


def _encode(result: str) -> bytes:
    return result.encode(errors="surrogatepass")
