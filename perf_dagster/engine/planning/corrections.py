"""Puts each correction on its row of the plan. A row that is corrected in every field is not sent."""

import hashlib

import pyarrow as pa
import pyarrow.compute as pc

from perf_dagster.engine.definition import BatchDefinition, short_hash
from perf_dagster.results.corrections import COLUMN, Corrector, read_corrections
from perf_dagster.results.extraction import encode_json
from perf_dagster.store.answers import FINGERPRINT_BYTES, Answers, answer_id
from perf_dagster.store.state import State

CORRECTED = "corrected"  # the cause of a row's having no request
_MATCHED = "corrected_rows"  # in the batch's state: a hash of each corrected key that a plan has had


class PlannedCorrections:
    def __init__(self, source: object, definition: BatchDefinition) -> None:
        self._sheet, self._by_key = read_corrections(source, definition.rows, definition.output)
        is_complete = Corrector(definition.output).is_complete
        corrections = [correction for _, correction in self._by_key.values()]
        self.keys = pa.array(list(self._by_key), pa.string())
        self._values = pa.array(map(encode_json, corrections), pa.binary())
        self._is_complete = pa.array(map(is_complete, corrections), pa.bool_())
        self.matched: set[str] = set()
        self.digest = hashlib.sha256()  # other corrections make another plan

    @property
    def version(self) -> str:
        """Of all the corrections, whether or not the plan has their rows."""
        return short_hash([self.keys.to_pylist(), self._values.cast(pa.string()).to_pylist()])

    def mark(self, rows: pa.Table) -> pa.Table:
        """`rows` are scanned rows, in source order."""
        indexes = pc.index_in(rows["key"], self.keys)
        rows = rows.append_column(COLUMN, self._values.take(indexes))
        corrected = rows.filter(indexes.is_valid())
        for key, values in zip(corrected["key"].to_pylist(), corrected[COLUMN].to_pylist(), strict=True):
            self.matched.add(key)
            self.digest.update(encode_json(key) + values)
        is_complete = self._is_complete.take(indexes).fill_null(False)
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
            [(self._by_key[key][0], f"the source has no row with the key {key}") for key in unknown],
            "Put these keys right, or remove their rows. A spreadsheet drops a number's leading zeros, and "
            "rounds a long one, unless its column is text.",
        )
        state.set(_MATCHED, sorted(hashes.values()))
