import os
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from perf_dagster import BatchError
from perf_dagster.inputs import resolve_path
from perf_dagster.results.destination import check_writable, refuse_overwriting_source
from perf_dagster.results.parquet import write_parquet


def write(path, value, **options):
    write_parquet([pa.table({"a": [value]})], path, **options)


def read(path):
    with path.open("rb") as file:
        return pd.read_parquet(file)["a"].tolist()


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    return resolve_path(request.getfixturevalue("s3")) if request.param == "s3" else tmp_path


def test_a_fence_that_raises_leaves_the_old_file(folder):
    path = folder / "t.parquet"
    write(path, 1)

    def fence():
        assert read(path) == [1]
        raise BatchError("too late")

    with pytest.raises(BatchError, match="too late"):
        write(path, 2, fence=fence)
    assert read(path) == [1]
    assert list(folder.iterdir()) == [path]
    write(path, 3)
    assert read(path) == [3]


def test_trying_a_destination_changes_nothing(folder):
    write(folder / "t.parquet", 1)
    check_writable(folder / "t.parquet")
    check_writable(folder / "new" / "t.parquet")
    assert read(folder / "t.parquet") == [1]
    assert list(folder.iterdir()) == [folder / "t.parquet"]


def test_a_place_that_cannot_be_written_is_named(s3, tmp_path):
    (tmp_path / "file").touch()
    for place in (f"{s3}-missing/t.parquet", tmp_path / "file" / "t.parquet", tmp_path):
        with pytest.raises(BatchError, match=f"Cannot write the destination {place}"):
            check_writable(resolve_path(place))


def test_what_a_killed_run_left_is_removed(tmp_path):
    (tmp_path / f".t.parquet.{'0' * 32}.partial").touch()
    write(tmp_path / "t.parquet", 1)
    assert os.listdir(tmp_path) == ["t.parquet"]


def test_a_replaced_file_keeps_its_mode_owner_and_link_and_gets_a_new_time(tmp_path):
    real, link = tmp_path / "real.parquet", tmp_path / "link.parquet"
    link.symlink_to(real)
    write(link, 1)
    real.chmod(0o640)
    os.utime(real, (0, 0))
    if os.geteuid() == 0:
        os.chown(real, 1234, 5678)
    before = real.stat()
    write(link, 2)
    after = real.stat()
    assert link.is_symlink()
    assert read(real) == [2]
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert after.st_mtime > 0


@pytest.mark.parametrize(
    ("destination", "source", "refused"),
    [
        ("in/a.parquet", "in/a.parquet", True),
        ("in/../in/a.parquet", "./in/a.parquet", True),
        ("in/new.parquet", "in/*.parquet", True),
        ("in/deep/new.parquet", "**/*.parquet", True),
        ("in/new.parquet", "in", True),
        ("alias/new.parquet", "in/*.parquet", True),
        ("soft.parquet", "in/*.parquet", True),
        ("hard.parquet", "in/a.parquet", True),
        ("in/[1].parquet", "in/[1].parquet", True),
        ("in/{partition}.parquet", "in/{partition}.parquet", True),
        ("s3://bucket/in/a.parquet", Path("s3://bucket/in/*.parquet"), True),
        ("s3://bucket/out/a.parquet", "s3://bucket/in/*.parquet", False),
        ("in/new.parquet", "in/*.csv", False),
        ("in/out/new.parquet", "in/*.parquet", False),
        ("in.parquet", "in", False),
    ],
)
def test_a_destination_within_the_source_is_refused(tmp_path, monkeypatch, destination, source, refused):
    monkeypatch.chdir(tmp_path)
    write(Path("in/a.parquet"), 1)
    Path("alias").symlink_to("in")
    Path("soft.parquet").symlink_to("in/a.parquet")
    Path("hard.parquet").hardlink_to("in/a.parquet")
    try:
        refuse_overwriting_source(resolve_path(destination), resolve_path(source))
        message = ""
    except BatchError as error:
        message = str(error)
    assert ("is part of the source" in message) == refused
