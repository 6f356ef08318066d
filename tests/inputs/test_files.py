import csv
import datetime as dt
import io
import json
import sys
import tracemalloc
from unittest import mock

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from perf_dagster.inputs import RowSpec, chunks, read_rows
from perf_dagster.inputs.files import delimited, json_scanner, text
from perf_dagster.records import BatchError
from tests.inputs.reading import Read

HEADER = ["id", "text", "price"]
ROWS = [["007", 'Café; "closed",\nagain', "1.50"], ["8", "NA", "2024-01-02"], ["9", " Größe für 5 € ", ""]]
TEXTS = [row[1] for row in ROWS]


def as_csv(rows=(HEADER, *ROWS), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


@pytest.fixture(params=[1, 1 << 20], ids=["byte by byte", "whole"])
def any_pieces(request, monkeypatch):
    monkeypatch.setattr(text, "PIECE_BYTES", request.param)


@pytest.fixture
def save(tmp_path):
    def save(content, name="a.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def assert_clean(path):
    read = Read(path, key="id", keep=True)
    assert read.contents == TEXTS
    assert read.keys == ["007", "8", "9"]
    assert read.frame.fillna("").to_numpy().tolist() == ROWS
    assert Read(path).contents == TEXTS
    assert Read(path, lambda row: row["text"]).contents == TEXTS


REST = as_csv([HEADER, *ROWS[1:]])
SAVED = {
    "clean": as_csv(),
    "no last newline": as_csv().rstrip("\n"),
    "byte-order mark": as_csv().encode("utf-8-sig"),
    "UTF-16": as_csv(delimiter="\t").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + as_csv()).encode("utf-16-be"),
    "CRLF": as_csv(lineterminator="\r\n"),
    "semicolons": as_csv(delimiter=";"),
    "bars": as_csv(delimiter="|"),
    "all quoted": as_csv(quoting=csv.QUOTE_ALL),
    "header case": as_csv([[" ID", "Text ", "PRICE"], *ROWS]),
    "empty rows": as_csv([[], HEADER, [], ROWS[0], ["", "", ""], [" "], *ROWS[1:], ["", ""], []]),
    "title": as_csv([["Tickets, March"], [], HEADER, *ROWS], delimiter=";"),
    "padded title": as_csv([["Tickets", "", ""], HEADER, *ROWS]),
    "separator line": "sep=;\n" + as_csv(delimiter=";"),
    "trailing delimiter": as_csv([[*row, ""] for row in [HEADER, *ROWS]]),
    "joined files": as_csv([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "joined, each with its mark": as_csv([HEADER, ROWS[0]]).encode("utf-8-sig") + REST.encode("utf-8-sig"),
    "joined in UTF-16": as_csv([HEADER, ROWS[0]]).encode("utf-16") + REST.encode("utf-16"),
    "joined with no last newline": as_csv([HEADER, ROWS[0]]).rstrip() + REST,
    "joined after a quote": as_csv([HEADER, ROWS[0]], quoting=csv.QUOTE_ALL).rstrip() + "\ufeff" + REST,
    "joined from Excel": as_csv([HEADER, ROWS[0]])
    + "\ufeffsep=;\r\n"
    + as_csv(
        [["ID", "Text", "Price"], *ROWS[1:]], delimiter=";", lineterminator="\r\n", quoting=csv.QUOTE_ALL
    ),
    "joined in another order": as_csv([HEADER, ROWS[0], *(r[1:] + r[:1] for r in [HEADER, *ROWS[1:]])]),
    "totals": as_csv([HEADER, *ROWS, [], ["Total", "", "1.50"]]),
    "joined, with totals": as_csv([HEADER, ROWS[0], ["", "TOTAL:", "1.50 €"]]) + REST,
}


@pytest.mark.parametrize("name", SAVED)
def test_csv_as_people_save_it(name, save, any_pieces):
    assert_clean(save(SAVED[name]))


@pytest.mark.parametrize(
    ("content", "contents"),
    [
        ('text\nhello, world\n"a, ""b"""\nc;d\n', ["hello, world", 'a, "b"', "c;d"]),
        ("Title\ntext\na, b\nc, d\n", ["a, b", "c, d"]),
        ("text\ntext\n", ["text"]),
        ("id,text", []),
        ("text\na\n\ufefftext\nb\ufefftext\nc", ["a", "b", "c"]),
        ("text\nsum\ntotal\n", ["sum", "total"]),
        ("text,n\nShell,5\nTotal,5\nBP,1\n", ["Shell", "Total", "BP"]),
        ("text,note\nShell,big\nTotal,French\n", ["Shell", "Total"]),
        ("text,note,n\nShell,big,5\nTotal,French,5\n", ["Shell", "Total"]),
        ("text,note,n\nShell,big,5\nBP,big,1\nTotal,French,4\n", ["Shell", "BP", "Total"]),
        ("id,text,n\n1,a,10\n2,b,20\nTotal,-,30\n", ["a", "b"]),
        ("id,text,n\n1,a,10\n2,b,20\nTotal,Total,30\n", ["a", "b"]),
        ("text;n\na;1.000,50\nb;-2,25\nSumme;998,25\n", ["a", "b"]),
        ('id\ttext\n1\t"a\nb"\n2\t"c\td"\n', ["a\nb", "c\td"]),
        ("id,text\n\n,\n", []),
        ("id,text\n\n", []),
        ('id,text\n1,5" disk\n2,6" disk\n', ['5" disk', '6" disk']),
        ('id\ttext\n1\t"Hi" she said\n2\t"unclosed\n3\tc\n', ['"Hi" she said', '"unclosed', "c"]),
        ('id, text\n1, a\n2, "b, c"\n3,"d, e"\n4,  f\n5,\n', ["a", "b, c", "d, e", " f", None]),
        ("id, text\n1, a\n2,b\n", [" a", "b"]),
        ("id,text\n1, a\n2, b\0\n", [" a", " b\0"]),
        ("id,text\r1,a\r2,b\r", ["a", "b"]),
        ("Exported today\nid,text\n1,a\n", ["a"]),
        (",text\n0,a\n1,text\n", ["a", "text"]),
        ("id,text\n1," + "x" * 200_000, ["x" * 200_000]),
        ("text\n😀§§¶¤ Ã© ☃\n", ["😀§§¶¤ Ã© ☃"]),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_odd_files_with_one_reading(content, contents, save):
    assert Read(save(content)).contents == contents


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('id,text\n1,"a\nb"\n2,b, c\n', "Line 4 of .* has 3 cells where the header has 2"),
        ("id,text\r\n1,a\r\n2\r\n", "Line 3 of .* has 1 cells"),
        ('id,text\n1,"unclosed\n2,b\n', "line 2 of .* starts with a quote"),
        ('id,text\n1,a\n2,"Hi" she said\n', "line 3 of .* starts with a quote"),
        ('id,text\n1,"unclosed\n2,"b, c"\n', "line 2 of .* starts with a quote"),
        ("id,kind\n1,image\n2,text\n3,video\n", "which row .* is the header"),
        ("Text\nid;text\n1;a\n", "which row .* is the header"),
        ("Title\n\nid;txt\n1;a\n", "Did you mean 'txt'"),
        ("id,text,text\n1,a,b\n", "ambiguous"),
        ("id,text\n1,a\n".encode("utf-16-le"), "Save it as UTF-8"),
        (b"id,text\n1,\x81\x8d\n", "Save it as UTF-8"),
        ("", "empty"),
        ("text,n\nShell,5\nTotal,7\n", "whether line 3 of .* is data or a row of totals"),
        (
            "id,text,n\n1,a,10\n2,b,20\nTotal,2 tickets,30\n",
            "whether line 4 of .* is data or a row of totals",
        ),
        ('id\ttext\n1\t"Open\n2\tb\n3\t5"\n', "whether line 2 to line 4 of .* are rows"),
        (b"id,text\r\n1,a\r2,\xc3\xa9\n3,caf\xc3", "Line 4 of .* is not UTF-8 text: it holds the bytes C3"),
    ],
)
def test_an_ambiguous_or_broken_file_names_the_cause(content, message, save, any_pieces):
    with pytest.raises(BatchError, match=message):
        Read(save(content))


def test_a_header_is_not_guessed_when_the_batch_names_no_column(save):
    path = save("text\nhello, world\nyes, please\nno, thanks\n")
    with pytest.raises(BatchError, match=r"which row .* is the header"):
        Read(path, lambda row: str(dict(row)))


@pytest.mark.slow
@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.text(',;\t|"\r\n aé€😀\u2028\ufeff', max_size=6), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([3, 20, 1 << 20]),
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, cells, delimiter, encoding, piece):
    assume(delimiter != "\t" or not any("\t" in cell and set("\r\n") & set(cell) for cell in cells))
    path = tmp_path_factory.getbasetemp() / "written.csv"
    rows = [["text", "id"], *([cell, n] for n, cell in enumerate(cells))]
    path.write_bytes(as_csv(rows, delimiter=delimiter, lineterminator="\r\n").encode(encoding))
    with mock.patch.object(text, "PIECE_BYTES", piece):
        assert Read(path, key="id", keep="text").frame["text"].fillna("").tolist() == cells


@pytest.mark.parametrize(
    ("name", "start"), [("a.csv", "text\na\n"), ("a.json", '[{"text": "a"},\n\n{"text": "')]
)
def test_a_row_over_the_limit_is_refused(name, start, save, monkeypatch):
    monkeypatch.setattr(text, "PIECE_BYTES", 50)
    for module in (delimited, json_scanner):
        monkeypatch.setattr(module, "MAX_ROW_CHARS", 100)
    with pytest.raises(BatchError, match=r"row that starts on line 3 of .* is over"):
        Read(save(start + "x" * 200, name))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json"])
def test_a_text_file_is_never_held_whole(name, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "PIECE_BYTES", 50_000)
    monkeypatch.setattr(delimited, "_TOP_CHARS", 50_000)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 50_000)
    frame, path = pd.DataFrame({"text": ["x" * 5000] * 1000}), tmp_path / name
    path.write_text(frame.to_csv() if name == "a.csv" else frame.to_json(orient="records", lines="l" in name))
    rows = read_rows(path, RowSpec(key=None, prompt="{text}", keep=True))
    Read(path)  # for the imports
    tracemalloc.start()
    try:
        assert sum(len(chunk.keys) for chunk in rows) == 1000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()


def test_a_file_that_changes_while_it_is_read_is_refused(save, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 1)
    rows = read_rows(save(as_csv()), RowSpec(key="id", prompt="{text}"))
    next(rows)
    save(as_csv([HEADER]))
    with pytest.raises(BatchError, match="changed while it was read"):
        list(rows)


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
SAVED_JSON = {
    "an array": json.dumps(RECORDS),
    "an indented array": json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
    "a row to a line of an array": "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]\n",
    "joined arrays": json.dumps(RECORDS[:1]) + "\ufeff[]" + json.dumps(RECORDS[1:]),
    "indented objects": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "joined lines": "\ufeff".join(map(json.dumps, RECORDS)),
}


@pytest.mark.parametrize("name", SAVED_JSON)
def test_json_as_people_save_it(name, save, any_pieces):
    assert_clean(save(SAVED_JSON[name], "a.json"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pd.DataFrame(RECORDS).to_json(), 'orient="records"'),
        (json.dumps({"count": 3, "data": RECORDS}), "one object with the fields 'count', 'data'"),
        ('[{"text": "a"},\n{"text": "b"}', "ends on line 2 without closing its array"),
        ('[\n{\n"text": "a",\n}\n]', "Line 2 of .* is not a JSON object: .* on line [34]"),
        ('["a", "b"]', "Line 1 of .* is not a JSON object"),
    ],
)
def test_json_that_is_not_rows_names_the_cause(content, message, save, any_pieces):
    with pytest.raises(BatchError, match=message):
        Read(save(content, "a.json"))


@pytest.mark.parametrize(("name", "content"), [("a.json", "[]"), ("a.jsonl", "")])
def test_json_with_no_rows_is_an_empty_table(name, content, save):
    read = Read(save(content, name), key="id", keep="note")
    assert (read.keys, list(read.frame)) == ([], ["id", "note"])


def test_json_types_come_from_the_whole_file(save, any_pieces):
    rows = [{"text": "a", "n": 1, "big": 2**53 + 1, "l": []}, {"text": "b", "n": 0.5, "big": 0.5, "l": ["x"]}]
    frame = Read(save("\n".join(map(json.dumps, rows)), "a.jsonl"), keep=True).frame
    assert frame.drop(columns="_key").to_dict("records") == rows
    assert frame["n"].dtype == "float64"


@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("bz2", "bz2"), ("zst", "zstd")])
def test_compressed_files(suffix, codec, tmp_path):
    path = tmp_path / f"a.csv.{suffix}"
    with pa.output_stream(path, compression=codec) as file:
        file.write(as_csv().encode())
    assert_clean(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(BatchError, match=r"Cannot read .*Truncated"):
        Read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines(encoding, save, any_pieces):
    lines = [json.dumps(dict(zip(HEADER, row, strict=True)), ensure_ascii=False) for row in ROWS]
    lines[1] = lines[1].replace('"text"', '"Text"')
    assert_clean(save("\r\n\r\n".join(lines).encode(encoding), "a.jsonl"))


def test_json_lines_keep_their_types(save):
    path = save('{"id": 9007199254740993, "v": "a\u2028b"}\n{"id": "b", "v": [1], "n": 1}\n', "a.jsonl")
    read = Read(path, "{v}", key="id", keep="n")
    assert read.contents == ["a\u2028b", "[1]"]
    assert read.frame["id"].tolist() == [2**53 + 1, "b"]
    assert read.frame["n"].dtype == "Int64"


@pytest.mark.parametrize("line", ['{"text": ', "[1]", "[" * 100_000], ids=len)
def test_a_broken_json_line_is_named(line, save):
    with pytest.raises(BatchError, match=r"Line 3 of .* is not a JSON object"):
        Read(save('{"text": "a"}\n\n' + line, "a.jsonl"))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_excel(tmp_path):
    rows = [["Tickets"], [], *([None, *row] for row in [["ID", "Text", "price"], ROWS[0], [], *ROWS[1:]])]
    assert_clean(workbook(tmp_path / "a.xlsx", tickets=rows, hidden=rows))


def test_excel_finds_the_sheet_and_keeps_numbers_and_dates(tmp_path):
    rows = [["id", "text"], [7, dt.datetime(2024, 1, 2)], [8, 1.5]]
    read = Read(workbook(tmp_path / "a.xlsx", notes=[["Read me"]], data=rows), key="id")
    assert (read.keys, read.contents) == (["7", "8"], ["2024-01-02", "1.5"])
    with pytest.raises(BatchError, match=r"Several sheets .* 'march', 'april'"):
        Read(workbook(tmp_path / "b.xlsx", march=rows, april=rows))


def test_excel_without_its_extra(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(BatchError, match=r"perf-dagster\[excel\]"):
        Read(save("", "a.xlsx"))


def test_parquet_from_pandas(tmp_path):
    pd.DataFrame(ROWS, columns=HEADER, index=[5, 3, 9]).to_parquet(tmp_path / "a.parquet")
    assert_clean(tmp_path / "a.parquet")


def test_parquet_columns_with_dots(tmp_path):
    pq.write_table(pa.table({"a": [{"b": 1, "c": 2}], "a.b": [3]}), tmp_path / "a.parquet")
    assert Read(tmp_path / "a.parquet", "{a.b} {a}").contents == ['3 {"b": 1, "c": 2}']


def test_a_glob_is_read_in_name_order_and_by_column_name(save, tmp_path):
    save(as_csv([row[::-1] for row in [HEADER, *ROWS[1:]]], delimiter=";"), "b.csv")
    save(as_csv([HEADER, ROWS[0]]), "a.csv")
    save("", "empty.csv")
    save("junk", "~$a.csv")
    assert_clean(tmp_path / "**" / "*.csv")


def test_files_whose_columns_differ(save, tmp_path):
    save("id,text,note\n1,a,n\n", "a.csv")
    save("id,text\n2,b\n", "b.csv")
    assert Read(tmp_path / "*.csv").contents == ["a", "b"]
    with pytest.raises(BatchError, match=r"no column 'note' in .*b\.csv"):
        Read(tmp_path / "*.csv", keep="note")
    with pytest.raises(BatchError, match=r"b\.csv differ in 'note'"):
        Read(tmp_path / "*.csv", keep=True)
    assert "b.csv" in Read(tmp_path / "*.csv", lambda row: row["note"]).problems[1].message


def test_a_name_with_brackets_is_not_a_glob(save):
    assert_clean(save(as_csv(), "a[1].CSV"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.csv", "No file matches"),
        ("*.tsv", "No file matches"),
        ("", "is a folder"),
        ("a.doc", "must end in one of"),
        ("a.parquet", "Cannot read"),
        ("a.xlsx", "Cannot read"),
    ],
)
def test_a_bad_path_names_the_cause(name, message, save, tmp_path):
    for suffix in ("doc", "parquet", "xlsx"):
        save("not what the name says", f"a.{suffix}")
    with pytest.raises(BatchError, match=message):
        Read(tmp_path / name)
