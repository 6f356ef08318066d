import gzip
from pathlib import Path

import fsspec
import pandas as pd
import pytest
from upath import UPath

from perf_dagster.inputs import resolve_path, shown_path
from perf_dagster.records import BatchError
from tests.inputs.reading import Read

ROWS = pd.DataFrame({"id": [1, 2], "text": ["a", "é"]})


def put(url, content):
    """Through a client of its own, as another program would."""
    fsspec.filesystem("s3", skip_instance_cache=True).pipe(url, content)


@pytest.mark.parametrize("spelling", [str, Path, UPath])
def test_a_url_is_a_source_however_it_is_held(spelling, s3):
    put(f"{s3}/a.csv", ROWS.to_csv(index=False).encode())
    assert Read(spelling(f"{s3}/a.csv")).contents == ["a", "é"]
    assert Read(spelling(f"{s3}/*.csv")).contents == ["a", "é"]


@pytest.mark.slow
def test_every_format_in_one_glob(s3, tmp_path):
    ROWS.to_excel(tmp_path / "a.xlsx", index=False)
    put(f"{s3}/in/a.xlsx", (tmp_path / "a.xlsx").read_bytes())
    put(f"{s3}/in/b/b.parquet", ROWS.to_parquet())
    put(f"{s3}/in/c.jsonl.gz", gzip.compress(ROWS.to_json(orient="records", lines=True).encode()))
    put(f"{s3}/in/_SUCCESS", b"")
    assert Read(f"{s3}/in/**/*").contents == ["a", "é"] * 3


@pytest.mark.slow
def test_a_dataset_is_listed_anew_for_each_read(s3):
    put(f"{s3}/rows/lang=de/0.parquet", ROWS[:1].to_parquet())
    put(f"{s3}/rows/_temporary/0.parquet", ROWS.to_parquet())
    assert Read(f"{s3}/rows", "{lang} {text}").contents == ["de a"]
    put(f"{s3}/rows/lang=fr/0.parquet", ROWS[1:].to_parquet())
    assert Read(f"{s3}/rows/", "{lang} {text}").contents == ["de a", "fr é"]


def test_a_upath_keeps_its_own_settings(s3, s3_endpoint, monkeypatch):
    put(f"{s3}/a.csv", b"text\na\n")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    source = UPath(f"{s3}/*.csv", key="testing", secret="testing", endpoint_url=s3_endpoint)
    assert Read(source).contents == ["a"]


@pytest.mark.parametrize("rest", ["/absent.csv", "/*.csv", "-absent/a.csv"])
def test_a_missing_object_is_named(rest, s3):
    with pytest.raises(BatchError, match=f"No file matches the source {s3}"):
        Read(s3 + rest)


@pytest.mark.slow
def test_missing_credentials_are_named(s3, monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    with pytest.raises(BatchError, match=r"Cannot read s3://.*credentials"):
        Read(UPath(f"{s3}/a.csv", skip_instance_cache=True))


def test_home_and_file_urls(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    ROWS.to_csv(tmp_path / "a.csv")
    for source in (Path("~/a.csv"), Path("~/*.csv"), UPath("~/a.csv"), f"file://{tmp_path}/a.csv"):
        assert Read(source).contents == ["a", "é"]


def test_an_unknown_scheme_is_named():
    with pytest.raises(BatchError, match="no filesystem for paths that start with s4://"):
        resolve_path("s4://bucket/a.csv")


def test_a_shown_path_has_no_secret():
    assert shown_path("sftp://me:p@ss@host/a.csv") == "sftp://host/a.csv"
    assert shown_path("403 for https://host/a.csv?signature=abc today") == "403 for https://host/a.csv today"
