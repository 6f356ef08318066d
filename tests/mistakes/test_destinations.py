"""Writing the result must not damage what was there."""

import errno
import os
import tempfile
from pathlib import Path

import fsspec
import pandas as pd
import pytest

from perf_dagster import BatchError
from perf_dagster.engine import spill
from tests.support.pipeline import tickets


@pytest.mark.slow
@pytest.mark.parametrize("spelt", [str, Path])
def test_a_url_is_the_place_that_it_names(pipeline, s3, spelt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert pipeline.run(destination=spelt(f"{s3}/t.parquet")).success
    with fsspec.open(f"{s3}/t.parquet") as file:
        assert len(pd.read_parquet(file)) == 20
    assert not Path("s3:").exists()


@pytest.mark.slow
def test_a_missing_bucket_stops_the_plan_for_free(pipeline, s3):
    run = pipeline.run(destination=f"{s3}-typo/t.parquet")
    assert ("Cannot write the destination" in run.error, run.sent) == (True, 0)


def test_a_tilde_is_the_home_folder(pipeline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert pipeline.run(destination="~/t.parquet").success
    assert len(pd.read_parquet(tmp_path / "home" / "t.parquet")) == 20


@pytest.mark.parametrize("source", ["t.parquet", "*.parquet"])
def test_a_destination_that_is_the_source_is_refused(pipeline, tmp_path, source):
    tickets(3).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(BatchError, match="is part of the source"):
        pipeline.run(source=tmp_path / source, destination=tmp_path / "t.parquet")
    assert pd.read_parquet(tmp_path / "t.parquet").equals(tickets(3))


def test_a_private_file_behind_a_link_stays_both(pipeline, tmp_path):
    real, link = tmp_path / "real.parquet", tmp_path / "link.parquet"
    real.touch(0o600)
    link.symlink_to(real)
    assert pipeline.run(destination=link).success
    assert (link.is_symlink(), os.stat(real).st_mode & 0o777, len(pd.read_parquet(real))) == (True, 0o600, 20)


def test_a_full_disk_is_named_and_the_old_file_stays(pipeline, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "t.parquet"
    assert pipeline.run(destination=path).success
    pipeline.source = tickets(21)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert f"no space left for {path}" in pipeline.run(destination=path).error
    assert len(pd.read_parquet(path)) == 20
    assert (pipeline.run(destination=path).billed, len(pd.read_parquet(path))) == (0, 21)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux's full device")
def test_a_full_temporary_folder_is_named(notebook, monkeypatch):
    monkeypatch.setattr(spill, "MEMORY_BYTES", 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b"))  # noqa: SIM115
    with pytest.raises(BatchError, match=f"temporary files in {tempfile.gettempdir()}.*TMPDIR"):
        notebook.run()
    assert notebook.billed == 0
