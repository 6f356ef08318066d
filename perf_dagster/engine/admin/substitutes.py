"""Finds escalated and distilled rows' answers without the batch's rule, which is the user's code."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from perf_dagster.engine.distilling import labels
from perf_dagster.engine.escalating.picks import SECOND_ID, SECOND_REVISION
from perf_dagster.results.outcomes import Substitute
from perf_dagster.results.tables import POSITION
from perf_dagster.store.answers import Answers
from perf_dagster.store.id_columns import ids_of


class StoredSubstitutes:
    """A stored second answer counts, unless the gate `judged` the row and took another model's."""

    def __init__(self, answers: Answers, judged: Iterable[pa.Table], rows: int) -> None:
        self._answers = answers
        self._origins = answers.origins()
        self._judged = judged
        self._rows = rows

    @cached_property
    def _models(self) -> npt.NDArray[np.object_]:
        models = np.full(self._rows, None, object)
        for table in self._judged:
            models[table[POSITION.name].to_numpy()] = table["_model"].to_numpy()
        return models

    def __call__(self, rows: pa.Table) -> dict[int, Substitute]:
        found = labels.substitutes(self._answers, rows) if labels.LABEL_ID in rows.column_names else {}
        if SECOND_ID not in rows.column_names:
            return found
        ids, revisions = rows[SECOND_ID].to_pylist(), rows[SECOND_REVISION].to_pylist()
        first_ids, positions = ids_of(rows), rows["position"].to_pylist()
        seconds, firsts = self._answers.find(ids, "origin"), self._answers.find(first_ids, "cost_usd")
        for index, id in enumerate(ids):
            first, model = firsts.get(first_ids[index]), self._models[positions[index]]
            if first and id in seconds and model in (None, self._origins[seconds[id].origin].model):
                found[index] = Substitute(id, revisions[index], other_usd=first.cost_usd)
        return found
