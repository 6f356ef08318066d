"""Claims stripes a few at a time, and loads those of their rows that are still to be sent."""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from perf_dagster.engine.bound import BoundDefinition
from perf_dagster.engine.packing.packer import Packer
from perf_dagster.engine.planning.requests import PART_BYTES, PART_ROWS
from perf_dagster.engine.sending.history import History
from perf_dagster.engine.sending.rows import Row
from perf_dagster.policy import plan_resume
from perf_dagster.store.answers import STRIPE_PREFIXES, STRIPES
from perf_dagster.store.id_columns import ids_of
from perf_dagster.store.idempotency import FRESH, IdempotencyStore, Key
from perf_dagster.store.plan_contents import Part, PartKind, PlanContents
from perf_dagster.store.submissions import Submissions

FEWEST_CLAIMED_ROWS = 64
MOST_CLAIMED_ROWS = 20_000
SECONDS_PER_CLAIM = 1.0

_STRIPE_KEYS = [Key(prefix, prefix) for prefix in STRIPE_PREFIXES]


class _Keyed[T](Struct, gc=False):
    key: Key
    item: T


class Feed:
    """One pass over a step's rows. Its counts are touched on the event loop only."""

    def __init__(
        self,
        bound: BoundDefinition,
        contents: PlanContents,
        buckets: frozenset[int],
        store: IdempotencyStore,
        submissions: Submissions,
        history: History,
    ) -> None:
        self.blocked = False  # all that is left is claimed by others
        self.awaited: set[str] = set()  # provider batches that hold some of our rows
        self.own_submissions: set[str] = set()
        self.skipped = 0
        self.finished = 0
        self._contents = contents
        self._packer = bound.packer
        self._held: list[Row] = []
        self._buckets = buckets
        self._has_all_buckets = len(buckets) == bound.definition.buckets
        self._store = store
        self._submissions = submissions
        self._history = history
        # A bucket's keys can only be in the stripes that agree with it modulo this.
        self._modulus = math.gcd(bound.definition.buckets, STRIPES)
        classes = {bucket % self._modulus for bucket in buckets}
        self._unclaimed: dict[int, list[Part]] = {}
        for part in sorted(contents.parts(PartKind.REQUESTS), key=lambda p: p.first_stripe % self._modulus):
            if part.first_stripe % self._modulus in classes:
                self._unclaimed.setdefault(part.first_stripe, []).append(part)
        self.rows = sum(part.row_count for parts in self._unclaimed.values() for part in parts)
        self.exhausted = not self._unclaimed
        self._unloaded: deque[Part] = deque()
        self._open: Counter[int] = Counter()  # by stripe: parts not loaded, plus rows not finished
        self._releasable: list[int] = []
        self._out: set[int] = set()  # stripes with rows that this pass leaves unfinished
        self._submitted: dict[bytes, str] = {}
        self._seen_submissions: set[str] = set()
        self._fewest_rows = max(FEWEST_CLAIMED_ROWS, 4 * bound.max_rows)
        self._rows_per_claim = self._fewest_rows
        self._claimed_at = -math.inf
        self._rows_per_load = 1

    def unfinished_buckets(self) -> set[int]:
        classes = {stripe % self._modulus for stripe in (*self._unclaimed, *self._open, *self._out)}
        return {bucket for bucket in self._buckets if bucket % self._modulus in classes}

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
        self._close([part.first_stripe for part in parts])
        self.exhausted = not self._unclaimed and not self._unloaded
        return self._in_whole_packs(rows, self._packer) if self._packer else rows

    def _in_whole_packs(self, rows: list[Row], packer: Packer) -> list[Row]:
        """The rest wait for the next rows, or each load would end in a small pack."""
        for row in rows:
            packer.mark(row)
        rows = self._held + rows
        count = len(rows) if self.exhausted or self.blocked else len(rows) - len(rows) % packer.size
        self._held = rows[count:]
        return rows[:count]

    def finish(self, rows: Sequence[Row]) -> None:
        """These rows' outcomes are stored."""
        self.finished += len(rows)
        self._close([row.id[0] for row in rows])

    def hand_over(self, rows: Sequence[Row]) -> None:
        """These rows are out in a provider's batch."""
        self._out.update(row.id[0] for row in rows)
        self._close([row.id[0] for row in rows])

    async def release(self, *, everything: bool = False) -> None:
        stripes, self._releasable = self._releasable + (list(self._open) if everything else []), []
        if stripes:
            await asyncio.to_thread(self._store.release, [_STRIPE_KEYS[stripe] for stripe in stripes])

    def _close(self, stripes: list[int]) -> None:
        for stripe, count in Counter(stripes).items():
            self._open[stripe] -= count
            if not self._open[stripe]:
                del self._open[stripe]
                self._releasable.append(stripe)

    async def _claim(self) -> None:
        now = time.monotonic()
        factor = 2 if now - self._claimed_at < SECONDS_PER_CLAIM and not self.blocked else 0.5
        self._rows_per_claim = max(
            self._fewest_rows, min(int(factor * self._rows_per_claim), MOST_CLAIMED_ROWS)
        )
        self._claimed_at = now
        won = await asyncio.to_thread(self._claim_free_stripes) if self._unclaimed else []
        self.blocked = bool(self._unclaimed) and not won
        for stripe in won:
            parts = self._unclaimed.pop(stripe)
            self._unloaded += parts
            self._open[stripe] += len(parts)

    def _claim_free_stripes(self) -> list[int]:
        free = plan_resume(
            [_Keyed(_STRIPE_KEYS[stripe], stripe) for stripe in self._unclaimed], self._store
        ).todo
        wanted: list[_Keyed[int]] = []
        rows = 0
        for stripe in free:
            if rows < self._rows_per_claim:
                wanted.append(stripe)
                rows += sum(part.row_count for part in self._unclaimed[stripe.item])
        begun = self._store.begin_many([stripe.key for stripe in wanted])
        won = [stripe.item for stripe, lookup in zip(wanted, begun, strict=True) if lookup == FRESH]
        # Rows are submitted under a claim, so what is out of these stripes cannot grow after this.
        for submission in self._submissions.open() if won else ():
            if submission.token not in self._seen_submissions | self.own_submissions:
                self._seen_submissions.add(submission.token)
                self._submitted |= {row.id: submission.token for row in self._submissions.rows(submission)}
        return won

    def _load(self, parts: list[Part]) -> tuple[list[Row], dict[bytes, str]]:
        """The rows to send, and the provider batch of each row that is out in one."""
        tables = self._contents.read(parts)
        if not tables:
            return [], {}
        table = pa.concat_tables(tables)
        loaded_rows, loaded_bytes = len(table), table.nbytes
        if not self._has_all_buckets:
            table = table.filter(pc.is_in(table["bucket"], pa.array(self._buckets, pa.int32())))
        columns = (table[name].to_pylist() for name in ("revision", "bucket", "key", "prompt"))
        rows = [
            Row(id, revision, bucket, key, prompt=prompt)
            for id, revision, bucket, key, prompt in zip(ids_of(table), *columns, strict=True)
        ]
        submitted = {row.id: self._submitted[row.id] for row in rows if row.id in self._submitted}
        failures = self._history.failures(rows)
        keyed = [
            _Keyed(Key(row.id, row.id[:1], row.revision), row) for row in rows if row.id not in submitted
        ]
        rows = self._history.resume([each.item for each in plan_resume(keyed, self._store).todo], failures)
        if table["files"].null_count < len(table):
            digests = dict(zip(ids_of(table), table["files"].to_pylist(), strict=True))
            files = self._contents.files(list({digest for row in rows for digest in digests[row.id] or ()}))
            loaded_bytes += sum(map(len, files.values()))
            for row in rows:
                row.files = {digest: files[digest] for digest in digests[row.id] or () if digest in files}
        # Small parts are loaded together, going by the size of the rows so far.
        self._rows_per_load = min(PART_ROWS, PART_BYTES * loaded_rows // loaded_bytes + 1)
        return rows, submitted
