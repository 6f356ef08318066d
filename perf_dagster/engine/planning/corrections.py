"""Puts each correction on its row of the plan. A row that is corrected in every field is not sent."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.definition import BatchDefinition, short_hash
from perf_dagster.inputs import RowSpec, read_rows
from perf_dagster.records import BatchError
from perf_dagster.results.corrections import COLUMN, Corrector, read_corrections
from perf_dagster.results.extraction import encode_json
from perf_dagster.results.sheets import Sheet
from perf_dagster.store.answers import FINGERPRINT_BYTES, Answers, answer_id
from perf_dagster.store.state import State

CORRECTED = "corrected"  # the cause of a row's having no request
_MATCHED = "corrected_rows"  # in the batch's state: a hash of each corrected key that a plan has had


class PlannedCorrections:
    """Partitions may each number their rows from 1. So a correction that names another partition applies
    only to a row with the same prompt too."""

    def __init__(self, source: object, definition: BatchDefinition, partition: str) -> None:
        self._sheet, found = read_corrections(
            source, definition.rows, definition.output, has_partitions=bool(partition)
        )
        self._by_key = {row.key: row for scope in ("", partition) for row in found if row.partition == scope}
        others = [row for row in found if row.partition not in ("", partition)]
        prompts = _prompts(self._sheet, definition) if others else {}
        self._by_prompt = {(row.key, prompts[row.number]): row for row in others if row.number in prompts}
        self._keys = pa.array({row.key for row in found}, pa.string())
        self._corrector = Corrector(definition.output)
        self._found = found
        self.matched: set[str] = set()
        self.digest = hashlib.sha256()  # other corrections make another plan

    @property
    def version(self) -> str:
        """Of all the corrections, whether or not the plan has their rows."""
        return short_hash([[row.key, row.partition, encode_json(row.values).decode()] for row in self._found])

    def mark(self, rows: pa.Table) -> pa.Table:
        """`rows` are scanned rows, in source order."""
        values: list[bytes | None] = [None] * len(rows)
        is_complete = np.zeros(len(rows), bool)
        for index in np.flatnonzero(pc.is_in(rows["key"], self._keys).to_numpy()).tolist():
            key, prompt = rows["key"][index].as_py(), rows["prompt"][index].as_py()
            if row := self._by_key.get(key) or self._by_prompt.get((key, prompt)):
                values[index] = encoded = encode_json(row.values)
                is_complete[index] = self._corrector.is_complete(row.values)
                self.matched.add(key)
                self.digest.update(encode_json(key) + encoded)
        rows = rows.append_column(COLUMN, pa.array(values, pa.binary()))
        for name, value in (("cause", CORRECTED), ("message", ""), ("prompt", None), ("files", None)):
            column = pc.if_else(is_complete, pa.scalar(value, rows[name].type), rows[name])
            rows = rows.set_column(rows.column_names.index(name), name, column)
        return rows

    def check_keys(self, answers: Answers, state: State) -> None:
        """A key that the batch has never had is a mistake. One whose row has left the source is not."""
        ids = {key: answer_id(key, bytes(FINGERPRINT_BYTES)) for key in self._by_key}
        hashes = {key: id[:8].hex() for key, id in ids.items()}
        matched_before = set(state.get(_MATCHED) or ())
        absent = [key for key in ids if key not in self.matched and hashes[key] not in matched_before]
        origins = answers.latest_origins([ids[key] for key in absent])
        unknown = [key for key, origin in zip(absent, origins, strict=True) if origin is None]
        self._sheet.refuse(
            [(self._by_key[key].number, f"the source has no row with the key {key}") for key in unknown],
            "Put these keys right, or remove their rows. A spreadsheet drops a number's leading zeros, and "
            "rounds a long one, unless its column is text. If this is a sample of the source, run it "
            "without `corrections`.",
        )
        state.set(_MATCHED, sorted(hashes.values()))


def _prompts(sheet: Sheet, definition: BatchDefinition) -> dict[int, bytes]:
    """By row of the sheet, where it holds the prompt's inputs."""
    spec = RowSpec(key=None, prompt=definition.prompt)
    try:
        chunks = list(read_rows(sheet.frame(spec.prompt_columns or sheet.names.names), spec))
    except BatchError:  # it lacks an input
        return {}
    prompts = (prompt for chunk in chunks for prompt in chunk.prompts)
    return {number: prompt for number, prompt in enumerate(prompts) if prompt is not None}
