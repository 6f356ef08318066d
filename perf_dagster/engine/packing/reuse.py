"""Gives each row of a packed plan its packed id, unless it has a single answer to go on using."""

import hashlib
from collections.abc import Callable

import pyarrow as pa

from perf_dagster.engine.packing.fingerprints import counterpart
from perf_dagster.engine.packing.packer import can_pack
from perf_dagster.results.outcomes import OutcomeReader
from perf_dagster.store.answers import Answers
from perf_dagster.store.id_columns import ids_of


class SingleAnswers:
    def __init__(self, answers: Answers, reader: OutcomeReader, has_expired: Callable[[float], bool]) -> None:
        self.digest = ""  # of those that are used, which make this another plan
        self._answers = answers
        self._reader = reader
        self._has_expired = has_expired

    def apply(self, rows: pa.Table) -> pa.Table:
        """`rows` come with the ids of single requests."""
        ids = ids_of(rows)
        packable = [
            id
            for id, prompt in zip(ids, rows["prompt"].to_pylist(), strict=True)
            if prompt and can_pack(prompt)
        ]
        used = self._to_use(packable)
        self.digest = hashlib.sha256(b"".join([self.digest.encode(), *sorted(used)])).hexdigest()
        packed = set(packable) - used
        return rows.set_column(
            0, "id", pa.array([counterpart(id) if id in packed else id for id in ids], rows["id"].type)
        )

    def _to_use(self, ids: list[bytes]) -> set[bytes]:
        """Where a row has both answers, the newer is used, so that `redo` is not undone."""
        found = self._answers.find(ids, "bought_at").values()
        singles = {id: at for id, at in found if not self._has_expired(at)}
        packed = self._answers.find([counterpart(id) for id in singles], "bought_at").values()
        rivals = {counterpart(id): at for id, at in packed}
        newer = self._answers.find([id for id, at in rivals.items() if singles[id] > at], "origin", "reply")
        usable = {id for id, origin, raw in newer.values() if self._reader.is_usable(origin, raw)}
        return (singles.keys() - rivals.keys()) | usable
