import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from perf_dagster.inputs import Image, same_inputs
from tests.inputs.reading import PNG, Read

ROWS = {"id": [1, 2], "text": ["é", None], "n": [7, None], "other": ["x", "y"]}


def inputs(prompt, **changes):
    return Read(pd.DataFrame({**ROWS, **changes}), prompt, key="id").inputs


def test_digests_never_change():
    assert inputs("{text} {n}")[0].hex() == "4769fd1cf7940a006cf10cb3cbaa0f6706eed105b82285fa"


def test_wording_and_the_kind_of_source_do_not_count(tmp_path):
    (tmp_path / "a.csv").write_text("id,Text,n\n1,é,7\n2,,\n", encoding="utf-8")
    for source in (pa.table(ROWS), pl.DataFrame(ROWS), tmp_path / "a.csv"):
        for prompt in ("Say {n:.2f} {text!r} {TEXT}", lambda row: f"{row['n']}{row['text']}{row.get('no')}"):
            assert Read(source, prompt).inputs == inputs("{text} {n}")


@pytest.mark.parametrize("prompt", ["{text} {n}", lambda row: f"{row['text']} {row['n']}"])
def test_only_the_fields_that_are_read_count(prompt):
    assert inputs(prompt, other=["p", "q"]) == inputs(prompt)
    assert list(map(same_inputs, inputs(prompt), inputs(prompt, n=[8, None]), strict=True)) == [False, True]
    assert not same_inputs(inputs(prompt)[0], inputs(prompt, text=["7", ""], n=["é", ""])[0])


@pytest.mark.parametrize("prompt", ["{text}", "{text} {n} {other}", "{text} {other}"])
def test_a_field_that_is_gained_or_lost_changes_no_row(prompt):
    assert list(map(same_inputs, inputs("{text} {n}"), inputs(prompt, text=["é", "new"]), strict=True)) == [
        True,
        False,
    ]


def test_a_renamed_column_changes_no_row():
    assert list(map(same_inputs, inputs("{text}"), inputs("{body}", body=["é", "new"]), strict=True)) == [
        True,
        False,
    ]


def test_an_edited_attachment_changes_its_row(tmp_path):
    paths = [tmp_path / "a.png", tmp_path / "b.png"]

    def both(*contents):
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        by_function = inputs(lambda row: Image(row["path"]), path=list(map(str, paths)))
        return by_function + inputs("{photo}", photo=list(map(Image, paths)))

    assert list(map(same_inputs, both(PNG, PNG), both(PNG, PNG + b"!"), strict=True)) == [True, False] * 2
