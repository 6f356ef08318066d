"""Replies are read, and tables written, in pieces that are bounded by bytes."""

import pyarrow as pa
import pytest

from perf_dagster.engine import spill
from perf_dagster.engine.judging import tables
from perf_dagster.inputs import chunks
from perf_dagster.results import outcomes
from tests.support.pipeline import tickets


@pytest.mark.parametrize("most_groups", [256, 4])
def test_wide_replies_come_in_small_pieces_and_in_source_order(notebook, monkeypatch, most_groups):
    monkeypatch.setattr(tables, "MOST_GROUPS", most_groups)
    monkeypatch.setattr(spill, "MEMORY_BYTES", 10_000)
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 70)
    monkeypatch.setattr(tables, "RUN_BYTES", 2_000)
    monkeypatch.setattr(outcomes, "FIRST_PIECE_ROWS", 5)
    monkeypatch.setattr(outcomes, "PIECE_BYTES", 4_000)
    notebook.source = tickets(150)
    notebook.provider.configure(respond=lambda call: call.prompt.ljust(500, "."))

    with notebook.job() as job:
        job.plan(notebook.source)
        job.send()
        with job.judge() as judgement:
            pieces = list(judgement.tables.results())
            read = [
                job.reader.read(piece)
                for piece in job.reader.pieces(job.plans.contents(judgement.plan).rows_in(range(256)))
            ]

    assert max(piece.nbytes for piece in pieces) < 3_000
    assert max(each.answers.nbytes for each in read) < 5_000
    assert sum(len(each.answers) for each in read) == 150
    table = pa.concat_tables(pieces)
    assert table["id"].to_pylist() == notebook.source["id"].tolist()
    assert table["answer"].to_pylist() == [
        f"Classify {text}".ljust(500, ".") for text in notebook.source["text"]
    ]
