import base64
import datetime as dt
import hashlib
from decimal import Decimal

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from perf_dagster.inputs import FileRef, Image, Pdf, RowSpec, attachments, messages, read_rows
from perf_dagster.records import BatchError, Message
from tests.inputs.reading import PDF, PNG, Read

ONE_ROW = pd.DataFrame({"text": ["x"]})
PNG_PART = {"type": "file", "media_type": "image/png", "sha256": hashlib.sha256(PNG).hexdigest()}
PDF_PART = {"type": "file", "media_type": "application/pdf", "sha256": hashlib.sha256(PDF).hexdigest()}


def text_part(text):
    return {"type": "text", "text": text}


def returning(prompt):
    return Read(ONE_ROW, lambda row: prompt)


@pytest.mark.parametrize("cell", ["x_{k}", "{", "{b}", "%s %(b)s", " padded\n", "a\0b"])
def test_a_cell_reaches_the_prompt_as_it_is(cell):
    frame = pd.DataFrame({"a": [cell], "b": ["other"]})
    assert Read(frame, "100% {{{a}}} {b}").contents == ["100% {" + cell + "} other"]


def test_a_field_is_a_whole_column_name():
    frame = pd.DataFrame({"a.b": ["1"], "c d": ["2"], "e[0]": ["3"], 0: ["4"]})
    assert Read(frame, "{a.b}{c d}{e[0]}{0}{ A.B }").contents == ["12341"]


@pytest.mark.parametrize(
    ("field", "value", "text"),
    [
        ("{v:.2f}", 1.5, "1.50"),
        ("{v:.2f}", Decimal("1.5"), "1.50"),
        ("{v:.2f}", "1.5", "1.50"),
        ("{v:,d}", 1000.0, "1,000"),
        ("{v:.3}", 7.0, "7.0"),
        ("{v:.0%}", "0.5", "50%"),
        ("{v:.3}", "abcdef", "abc"),
        ("{v:.4}", [1, 2], "[1, "),
        ("{v:%d %b}", dt.date(2024, 1, 2), "02 Jan"),
        ("{v:%d %b}", "2024-01-02", "02 Jan"),
        ("{v!r}", "a", "'a'"),
        ("{v!r}", np.int64(1), "1"),
    ],
)
def test_formats(field, value, text):
    assert Read(pd.DataFrame({"v": [value]}), field).contents == [text]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": "{text"}, "template is broken"),
        ({"prompt": "text}"}, "template is broken"),
        ({"prompt": "{}"}, "names no column"),
        ({"prompt": "no field"}, "names no column"),
        ({"prompt": '{text} as {"score": 1}'}, "looks like JSON.*write {{"),
        ({"encoding": "klingon"}, "must name a text encoding"),
        ({"encoding": "hex"}, "must name a text encoding"),
        ({"prompt": "{text:{width}}"}, "field inside its format"),
        ({"prompt": None}, "template or a function"),
        ({"prompt": lambda: ""}, "one argument"),
        ({"prompt": lambda row: (yield)}, "generator"),
        ({"key": []}, "`key` is empty"),
        ({"key": 1}, "`key` must be"),
        ({"key": {"a", "b"}}, "`key` must be"),
        ({"key": ["a", "a"]}, "twice"),
        ({"keep": [""]}, "`keep` must be"),
    ],
)
def test_mistakes_in_the_definition_are_refused_at_once(arguments, message):
    with pytest.raises(BatchError, match=message):
        RowSpec(**{"key": "id", "prompt": "{text}", **arguments})


@pytest.mark.parametrize("field", ["label: name", "text!x"])
def test_a_field_that_is_neither_a_format_nor_a_column_is_refused(field):
    with pytest.raises(BatchError, match=f"no column '{field}'.*write {{{{"):
        Read(ONE_ROW, f"{{text}} as {{{field}}}")


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.LazyFrame])
def test_a_name_may_hold_colons_and_exclamation_marks(convert):
    source = convert({"Note:": ["a"], "Q2: what %?": ["b"], "n": [1], "n:d": [2], "Q3: sum!": [0.5]})
    assert Read(source, "{Note:} {Q2: what %?} {n:d} {Q3: sum!:.2f}").contents == ["a b 1 0.50"]


def test_excerpts_show_each_rows_inputs():
    frame = pd.DataFrame({"text": ["a" * 300, "ab\ud83d", None], "n": [1.0, None, 2.5]}, dtype=object)
    shown = Read(frame, "{text} {n:.3f}").chunks[0].excerpts
    assert shown.to_pydict() == {"text": ["a" * 200, "ab?", ""], "n": ["1", "", "2.5"]}
    frame = pd.DataFrame({"text": ["ticket 1", "ticket 2"]})
    shown = Read(frame, lambda row: f"Be brief.\nClassify: {row['text']}\nAnswer:").chunks[0].excerpts
    assert shown.to_pydict() == {"input": ["ticket 1", "ticket 2"]}


@pytest.mark.parametrize("prompt", ["{text}", lambda row: row["TEXT"]])
def test_an_observer_is_shown_the_columns_that_the_prompt_read(prompt):
    seen = []
    source = {day: pd.DataFrame({"id": [1, 2], "text": ["a", "b"]}) for day in "12"}
    list(read_rows(source, RowSpec(key=None, prompt=prompt), lambda *block: seen.append(block)))
    assert [(first, rows, list(columns)) for first, rows, columns in seen] == [
        (0, 2, ["text"]),
        (2, 2, ["text"]),
    ]


def test_a_bad_row_fails_alone(monkeypatch):
    monkeypatch.setattr(messages, "MAX_PROMPT_BYTES", 100)
    loop = []
    loop.append(loop)
    cells = ["fine", None, " \n", "\ud83d", "x" * 100, b"\xff", object(), loop, 0]
    read = Read(pd.DataFrame({"text": pd.Series(cells, dtype=object)}), "Say {text}")
    assert read.contents == ["Say fine", *[None] * 7, "Say 0"]
    assert list(read.causes.values()) == [
        *["blank prompt"] * 2,
        "unencodable text",
        "prompt too large",
        *["unusable value"] * 3,
    ]
    assert msgspec.json.encode(read.problems)


def test_a_value_that_does_not_suit_its_format_fails_its_row():
    read = Read(pd.DataFrame({"v": ["1", "one"]}), "{v:.1f}")
    assert read.contents == ["1.0", None]
    assert "'one' in column 'v'" in read.problems[1].message


def test_a_function_gets_plain_values_under_any_spelling():
    own, seen = {"a": object()}, []
    frame = pd.DataFrame(
        {"N ": [1, None], "at": pd.Timestamp("2024-01-02"), "own": [own, None], "list": [np.arange(2), None]}
    )
    Read(frame, lambda row: seen.append((row["n"], row["AT"], row["own"], row["list"], row.get("x"), [*row])))
    assert seen[0] == (1, dt.datetime(2024, 1, 2), own, [0, 1], None, ["N ", "at", "own", "list"])
    assert [type(value) for value in seen[0][:2]] == [int, dt.datetime]
    assert seen[0][2] is own
    assert seen[1][0] is None


def test_a_function_that_raises_names_the_cause():
    problem = Read(ONE_ROW, lambda row: row["txt"]).problems[0]
    assert problem.cause == "prompt function raised"
    assert "KeyError: There is no column 'txt' in the source. Did you mean 'text'?" in problem.message


def test_a_function_cannot_take_an_ambiguous_column_for_a_missing_one():
    read = Read(pa.table({"Text": ["a"], "TEXT": ["b"]}), lambda row: row.get("text", "default"))
    assert "ambiguous" in read.problems[0].message


@pytest.mark.parametrize(
    "prompt",
    [
        ["hi"],
        np.str_("hi"),
        [text_part("hi"), ""],
        {"role": "user", "content": "hi"},
        [{"content": [text_part("hi")], "role": "user", "name": None}],
    ],
)
def test_equal_requests_have_one_form(prompt):
    assert returning(prompt).chunks[0].prompts == returning("hi").chunks[0].prompts


def test_a_conversation():
    turns = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user")]
    read = returning(turns)
    assert read.messages == [turns]
    assert msgspec.json.decode(read.chunks[0].prompts[0], type=list[Message])[0] == Message(
        "system", "system"
    )


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        (None, "holds None"),
        (7, "type int"),
        (" ", "blank"),
        ([], "blank"),
        (["a", {"role": "user", "content": "b"}], "mixes messages and parts"),
        ([{"role": "robot", "content": "a"}], "role 'robot'"),
        ([{"role": "system", "content": "a"}], "no user message"),
        ([{"role": "user", "content": "a", "name": "b"}], "sets 'name'"),
        ([{"type": "input_audio"}], "type 'input_audio'"),
        ([{"type": "image_url", "image_url": {"url": "local.png"}}], "http or data URL"),
        ([{"type": "image_url", "image_url": {"url": "https://a.test", "detail": "low"}}], "sets 'detail'"),
        (Image("data:image/png;base64,!"), "not valid base64"),
        (Image(PDF), "not a PNG"),
        (Pdf(PNG), "not a PDF"),
        (Image("no-such.png"), "There is no file"),
        (Image("."), "is not a file"),
        (Image("a\0b"), "Cannot read"),
        (Image("s3://bucket/a.png"), "Cannot fetch s3://"),
    ],
)
def test_an_unusable_prompt_names_the_cause(prompt, message):
    read = returning(prompt)
    assert read.contents == [None]
    assert message in read.problems[0].message


def test_a_file_is_known_by_its_content(tmp_path):
    (tmp_path / "misnamed.jpg").write_bytes(PNG)
    url = "data:image/jpeg;base64," + base64.b64encode(PNG).decode()
    openai_part = {"type": "image_url", "image_url": {"url": url, "detail": "auto"}}
    for image in (Image(PNG), Image(tmp_path / "misnamed.jpg"), Image(url), openai_part):
        read = returning(["Look", image])
        assert read.contents == [[text_part("Look"), PNG_PART]]
        stored = msgspec.msgpack.encode(read.chunks[0].files[0])
        assert [file.read() for file in msgspec.msgpack.decode(stored, type=list[FileRef])] == [PNG]


def test_pdfs_and_links():
    openai_part = {"type": "file", "file": {"filename": "a.pdf", "file_data": base64.b64encode(PDF).decode()}}
    read = returning([Pdf(PDF), openai_part, Pdf("https://a.test/a")])
    assert read.contents == [[PDF_PART, PDF_PART, {"type": "link", "kind": "pdf", "url": "https://a.test/a"}]]
    assert len(read.chunks[0].files[0]) == 1


def test_an_attachment_in_a_cell_becomes_a_part_in_its_place():
    frame = pd.DataFrame({"n": [1, 2, 3], "scan": [Image(PNG), [Image(PNG), Pdf(PDF)], None]})
    assert Read(frame, "No. {n}: {scan}?").contents == [
        [text_part("No. 1: "), PNG_PART, text_part("?")],
        [text_part("No. 2: "), PNG_PART, PDF_PART, text_part("?")],
        "No. 3: ?",
    ]


def test_a_file_that_changes_is_not_sent_under_its_old_hash(tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(PNG)
    [file] = returning(Image(path)).chunks[0].files[0]
    path.write_bytes(PNG + b"more")
    with pytest.raises(BatchError, match="has changed"):
        file.read()
    assert returning(Image(path)).chunks[0].files[0][0].read() == PNG + b"more"
    path.unlink()
    with pytest.raises(BatchError, match="Cannot read"):
        file.read()


def test_files_over_the_limits_fail_their_row(tmp_path, monkeypatch):
    with open(tmp_path / "big.png", "wb") as file:
        file.truncate(attachments.MAX_FILE_BYTES + 1)
    assert returning(Image(tmp_path / "big.png")).causes == {0: "file too large"}
    monkeypatch.setattr(messages, "MAX_ROW_FILE_BYTES", len(PNG))
    assert returning([Image(PNG), Pdf(PDF)]).causes == {0: "file too large"}


def test_a_signed_url_stays_out_of_the_repr():
    assert repr(Image("https://a.test/a.png?signature=secret")) == "Image('https://a.test/a.png')"


def test_a_t_string_is_named():
    text = "a"
    source = pd.DataFrame({"text": [text]})
    with pytest.raises(BatchError, match="Leave out the t"):
        Read(source, t"Classify: {text}")
    assert "f-string" in Read(source, lambda row: t"Classify: {row['text']}").problems[0].message
