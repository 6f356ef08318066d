"""`on_change="keep"`: a row whose inputs are unchanged goes on using its answer to an older request."""

import hashlib
import heapq
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.errors import GuardError
from perf_dagster.engine.planning.resume import Resumption
from perf_dagster.engine.published import PublishedRows
from perf_dagster.inputs import same_inputs
from perf_dagster.results.columns import Schema
from perf_dagster.results.outcomes import OutcomeReader
from perf_dagster.store.answers import ROW_BYTES, Answers
from perf_dagster.store.database import pieces
from perf_dagster.store.id_columns import ids_of


class OlderAnswers:
    def __init__(
        self,
        answers: Answers,
        reader: OutcomeReader,
        resumption: Resumption,
        earlier: PublishedRows,
        definition_hash: str,
    ) -> None:
        self.kept = 0
        self.digest = hashlib.sha256()  # of what is kept, which makes this another plan
        self._answers = answers
        self._origins = answers.origins()
        self._definition_hash = definition_hash
        self._reader = reader
        self._resumption = resumption
        self._earlier = earlier
        self._is_new_definition = earlier.plan is not None and (
            earlier.is_upserted or earlier.plan.definition != definition_hash
        )
        self._refreshed: set[bytes] = set()

    def choose_oldest(self, count: int, groups: Iterable[tuple[range, pa.Table]]) -> None:
        """These are renewed, not kept."""
        ages = ((at, id) for stripes, rows in groups for id, at in self._keepable(stripes, rows).values())
        self._refreshed = {id for _, id in heapq.nsmallest(count, ages)}

    def apply(self, stripes: range, rows: pa.Table) -> pa.Table:
        """Give each kept row its older id. A renewed one notes it in `older_id`, to fall back on."""
        ids = ids_of(rows)
        older_ids: list[bytes | None] = [None] * len(rows)
        for index, (older, _) in self._keepable(stripes, rows).items():
            if older in self._refreshed:
                older_ids[index] = older
                self._resumption.refreshed.add(ids[index])
            else:
                ids[index] = older
                self.kept += 1
                self.digest.update(older)
        rows = rows.set_column(0, "id", pa.array(ids, rows["id"].type))
        return rows.append_column("older_id", pa.array(older_ids, rows["id"].type))

    def _keepable(self, stripes: range, rows: pa.Table) -> dict[int, tuple[bytes, float]]:
        """By index in `rows`: the older answer's id, and when it was bought."""
        candidates = self._candidates(stripes, rows)
        keepable = {}
        for piece in pieces(candidates):
            current = self._answers.find([id for _, id, _ in piece], "origin", "reply")
            # Under one definition, the answers that were kept before have been read already.
            columns = ("origin", "bought_at", *["reply"] * self._is_new_definition)
            older = self._answers.find([older_id for _, _, older_id in piece], *columns)
            for index, id, older_id in piece:
                if older_id not in older or (id in current and self._reader.is_usable(*current[id][1:])):
                    continue
                _, origin, bought_at, *reply = older[older_id]
                # Under one definition a request changes only with its row, or with a file that it reads.
                is_older = self._origins[origin].definition != self._definition_hash
                is_usable = not reply or self._reader.is_usable(origin, *reply)
                if is_older and is_usable and not self._resumption.has_expired(bought_at):
                    keepable[index] = (older_id, bought_at)
        return keepable

    def _candidates(self, stripes: range, rows: pa.Table) -> list[tuple[int, bytes, bytes]]:
        """The index, id and older id of each row whose request has changed, though its inputs have not."""
        earlier = self._earlier.rows_like(rows, stripes)
        if earlier is None:
            return []
        earlier = earlier.take(pc.index_in(rows["key"], earlier["key"]))
        older_ids = pc.coalesce(
            *(earlier[name] for name in ("older_id", "id") if name in earlier.column_names)
        )
        differs = pc.and_(pc.not_equal(rows["id"], older_ids), rows["cause"].is_null()).fill_null(False)
        indexes = pc.indices_nonzero(differs.combine_chunks())
        if not len(indexes):
            return []
        if "inputs" not in earlier.column_names:
            raise GuardError(
                'on_change="keep" compares each row\'s inputs with those of the last plan, which was made by '
                "perf-dagster 0.1 and has none. Run the old definition once, which buys nothing again, and "
                "then make the change."
            )
        columns = (rows["id"], older_ids, rows["inputs"], earlier["inputs"])
        found = zip(
            indexes.to_pylist(), *(column.take(indexes).to_pylist() for column in columns), strict=True
        )
        return [
            (index, id, older_id)
            for index, id, older_id, inputs, older_inputs in found
            if same_inputs(older_inputs, inputs) and id[:ROW_BYTES] not in self._resumption.redo
        ]


def check_new_fields(before: Schema | None, now: Schema | None) -> None:
    """An older answer says nothing about a field that it was not asked for, so that must read as null."""
    if before is None:
        return
    if now is None:
        raise GuardError(
            'With on_change="keep", older answers would be JSON among the new ones, since the batch no '
            'longer has an output. Put the output back, or buy every row again with on_change="rebuy".'
        )
    for name, field in now.get("properties", {}).items():
        is_new = name not in before.get("properties", {}) and not field.get("readOnly")
        if is_new and field.get("default", ...) is not None:
            raise GuardError(
                f'With on_change="keep", older answers have no value for the new field {name!r}. Make it '
                f'optional, as in `{name}: str | None = None`, or buy every row again with on_change="rebuy".'
            )
