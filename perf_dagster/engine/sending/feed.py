"""Claims shards a few at a time, and loads those of their rows that are still to be sent."""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.planning.requests import PART_BYTES, PART_ROWS
from perf_dagster.engine.sending.work import Row, Work
from perf_dagster.records import Outcome
from perf_dagster.store.answers import SHARD_PREFIXES, SHARDS, FailedAttempt
from perf_dagster.store.leases import Lease
from perf_dagster.store.plan_contents import Part, PartKind

FEWEST_CLAIMED_ROWS = 64
SECONDS_PER_CLAIM = 1.0


class Feed:
    """One pass over a step's rows. Its state is touched on the event loop only."""

    def __init__(self, work: Work, lease: Lease) -> None:
        self.blocked = False  # all that is left is claimed by others
        self.awaited: set[str] = set()  # provider batches that hold some of our rows
        self.own_submissions: set[str] = set()
        self.skipped = 0
        self.finished = 0
        self._work = work
        self._lease = lease
        self._stored = work.batch.stored
        # A bucket's keys can only be in the shards that agree with it modulo this.
        self._modulus = math.gcd(work.definition.buckets, SHARDS)
        classes = {bucket % self._modulus for bucket in work.buckets}
        self._unclaimed: dict[int, list[Part]] = {}
        for part in sorted(
            work.contents.parts(PartKind.REQUESTS), key=lambda part: part.first_shard % self._modulus
        ):
            if part.first_shard % self._modulus in classes:
                self._unclaimed.setdefault(part.first_shard, []).append(part)
        self.rows = sum(part.row_count for parts in self._unclaimed.values() for part in parts)
        self._unloaded: deque[Part] = deque()
        self._open: Counter[int] = Counter()  # by shard: parts not loaded, plus rows not finished
        self._releasable: list[int] = []
        self._out: set[int] = set()  # shards with rows that this pass leaves unfinished
        self._submitted: dict[bytes, str] = {}
        self._seen_submissions: set[str] = set()
        self._fewest = max(FEWEST_CLAIMED_ROWS, 4 * work.batch.provider.endpoint.format.max_rows)
        self._appetite = self._fewest
        self._claimed_at = -math.inf
        self._rows_per_load = 1
        self.exhausted = not self._unclaimed

    def unfinished_buckets(self) -> set[int]:
        classes = {shard % self._modulus for shard in (*self._unclaimed, *self._open, *self._out)}
        return {bucket for bucket in self._work.buckets if bucket % self._modulus in classes}

    async def more(self) -> list[Row]:
        """May be empty: see `exhausted` and `blocked`."""
        if not self._unloaded:
            await self._claim()
        parts: list[Part] = []
        while self._unloaded and sum(part.row_count for part in parts) < self._rows_per_load:
            parts.append(self._unloaded.popleft())
        rows, submitted = await asyncio.to_thread(self._load, parts) if parts else ([], {})
        self.awaited.update(submitted.values())
        self.skipped += sum(part.row_count for part in parts) - len(rows) - len(submitted)
        self._open.update(row.id[0] for row in rows)
        self._out.update(id[0] for id in submitted)
        self._close([part.first_shard for part in parts])
        self.exhausted = not self._unclaimed and not self._unloaded
        return rows

    def finish(self, rows: Sequence[Row]) -> None:
        """These rows' outcomes are committed."""
        self.finished += len(rows)
        self._close([row.id[0] for row in rows])

    def hand_over(self, rows: Sequence[Row]) -> None:
        """These rows are out in a provider's batch."""
        self._out.update(row.id[0] for row in rows)
        self._close([row.id[0] for row in rows])

    async def release(self, *, everything: bool = False) -> None:
        shards, self._releasable = self._releasable + (list(self._open) if everything else []), []
        if shards:
            await asyncio.to_thread(self._lease.release, self._stored.id, [SHARD_PREFIXES[s] for s in shards])

    def _close(self, shards: list[int]) -> None:
        for shard, count in Counter(shards).items():
            self._open[shard] -= count
            if not self._open[shard]:
                del self._open[shard]
                self._releasable.append(shard)

    async def _claim(self) -> None:
        now = time.monotonic()
        quick = now - self._claimed_at < SECONDS_PER_CLAIM and not self.blocked
        self._appetite = min(2 * self._appetite, 20_000) if quick else max(self._fewest, self._appetite // 2)
        self._claimed_at = now
        won = await asyncio.to_thread(self._claim_free_shards) if self._unclaimed else []
        self.blocked = bool(self._unclaimed) and not won
        for shard in won:
            parts = self._unclaimed.pop(shard)
            self._unloaded += parts
            self._open[shard] += len(parts)

    def _claim_free_shards(self) -> list[int]:
        taken = self._stored.claimed_scopes()
        wanted, rows = [], 0
        for shard, parts in self._unclaimed.items():
            if rows < self._appetite and SHARD_PREFIXES[shard] not in taken:
                wanted.append(SHARD_PREFIXES[shard])
                rows += sum(part.row_count for part in parts)
        won = set(self._lease.claim(self._stored.id, wanted)) if wanted else set()
        # Rows are submitted under a claim, so what is out of these shards cannot grow after this.
        for submission in self._stored.submissions.open() if won else ():
            if submission.token not in self._seen_submissions | self.own_submissions:
                self._seen_submissions.add(submission.token)
                self._submitted |= {
                    row.id: submission.token for row in self._stored.submissions.rows(submission)
                }
        return [scope[0] for scope in wanted if scope in won]

    def _load(self, parts: list[Part]) -> tuple[list[Row], dict[bytes, str]]:
        work = self._work
        tables = work.contents.read(parts)
        if not tables:
            return [], {}
        table = pa.concat_tables(tables)
        loaded_rows, loaded_bytes = len(table), table.nbytes
        if len(work.buckets) < work.definition.buckets:
            table = table.filter(pc.is_in(table["bucket"], pa.array(work.buckets, pa.int32())))
        ids, revisions, buckets, keys, prompts, digests = (
            table[name].to_pylist() for name in ("id", "revision", "bucket", "key", "prompt", "files")
        )
        stored = self._stored.answers.find(ids, "revision", "cost_usd")
        failed_attempts = self._stored.answers.find_failed_attempts(ids)
        submitted = {id: self._submitted[id] for id in ids if id in self._submitted}
        rows = []
        needs_files = []
        for id, revision, bucket, key, prompt, named in zip(
            ids, revisions, buckets, keys, prompts, digests, strict=True
        ):
            row = Row(id, revision, bucket, key, prompt=prompt)
            if id in submitted or (
                (stored or failed_attempts) and not self._resume(row, stored.get(id), failed_attempts.get(id))
            ):
                continue
            rows.append(row)
            if named:
                needs_files.append((row, named))
        if needs_files:
            files = work.contents.files(list({digest for _, named in needs_files for digest in named}))
            loaded_bytes += sum(map(len, files.values()))
            for row, named in needs_files:
                row.files = {digest: files[digest] for digest in named if digest in files}
        # Small parts are loaded together, going by the size of the rows so far.
        self._rows_per_load = min(PART_ROWS, PART_BYTES * loaded_rows // loaded_bytes + 1)
        return rows, submitted

    def _resume(
        self, row: Row, answer: tuple[bytes, int, float | None] | None, failed_attempt: FailedAttempt | None
    ) -> bool:
        """Fill in the row's history, and say whether it is still to be sent."""
        row.never_tried = answer is None and failed_attempt is None
        next_revision = row.revision if answer is None else max(row.revision, answer[1] + 1)
        if failed_attempt is not None and failed_attempt.revision < next_revision:
            failed_attempt = None  # overcome since
        is_ours = failed_attempt is not None and failed_attempt.job == self._work.job
        if answer is not None and answer[1] >= row.revision:
            if not is_ours:
                return False
            row.revision, row.asked_again, row.earlier_cost_usd = next_revision, True, answer[2]
        if failed_attempt is None:
            return True
        row.known_to_fail = failed_attempt.outcome == Outcome.RETRYABLE
        if is_ours:
            row.attempts = failed_attempt.attempts
            return (
                failed_attempt.outcome != Outcome.PERMANENT
                and row.attempts < self._work.definition.retries.max_attempts
            )
        return True
