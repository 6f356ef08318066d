"""A file that we write: where it is, whether it may be written, and swapping it in whole."""

import errno
import glob
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from fsspec.utils import glob_translate
from upath import UPath

from perf_dagster.inputs import Location, shown_path
from perf_dagster.records import BatchError


def refuse_overwriting_source(destination: Location, source: Location) -> None:
    """`source` is a file, a folder or a glob. Neither needs to exist, and no server is asked."""
    if _is_read_from(destination, source):
        raise BatchError(
            f"The destination {shown_path(destination)} is part of the source {shown_path(source)}, so the "
            "result would overwrite the rows or be read back as rows. Give it another name or folder."
        )


def _is_read_from(destination: Location, source: Location) -> bool:
    if not (isinstance(destination, Path) and isinstance(source, Path)):
        return _matches(str(destination), str(source))
    # Through links, one file has several names.
    names = {os.path.abspath(destination), os.path.realpath(destination)}
    patterns = {os.path.abspath(source), os.path.realpath(source)}
    if any(_matches(name, pattern) for name in names for pattern in patterns):
        return True
    files = filter(os.path.exists, [str(source), *glob.glob(str(source), recursive=True)])
    return destination.exists() and any(map(destination.samefile, files))


def _matches(name: str, pattern: str) -> bool:
    name, pattern = name.replace(os.sep, "/"), pattern.replace(os.sep, "/").rstrip("/")
    return f"{name}/".startswith(f"{pattern}/") or bool(re.match(glob_translate(pattern), name))


def check_writable(destination: Location) -> None:
    """Try a file beside it, so that a missing bucket or permission shows before anything is bought."""
    try:
        if destination.is_dir():
            raise IsADirectoryError("it is a folder")
        if isinstance(destination, Path):
            folder = next(filter(Path.exists, Path(os.path.realpath(destination)).parents))
            tempfile.TemporaryFile(dir=folder).close()
        else:
            trial = destination.with_name(f".{destination.name}.trial")
            with trial.fs.open(trial.path, "wb", autocommit=False) as upload:
                upload.write(b"-")
            upload.discard()
    except Exception as error:  # each object store's client has errors of its own
        raise BatchError(f"Cannot write the destination {shown_path(destination)}: {error}") from error


def replacing(path: Location, fence: Callable[[], None] = lambda: None) -> AbstractContextManager[BinaryIO]:
    """A file that takes the place of `path` once it is whole, unless `fence` raises just before."""
    return _replacing_file(path, fence) if isinstance(path, Path) else _replacing_object(path, fence)


@contextmanager
def naming_full_disk(place: str, way_out: str) -> Iterator[None]:
    """The system's own error does not say which disk it is."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise BatchError(f"There is no space left for {place}. {way_out} Stored answers are kept.") from None


@contextmanager
def _replacing_file(link: Path, fence: Callable[[], None]) -> Iterator[BinaryIO]:
    path = Path(os.path.realpath(link))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    exists = path.exists()
    try:
        partial.touch(0o600 if exists else 0o666)
        with naming_full_disk(shown_path(link), "Free some, and run again."), partial.open("wb") as file:
            if exists:
                _copy_access(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        fence()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 32}.partial"):  # of a killed run
        with suppress(OSError):
            leftover.unlink()


def _copy_access(old: Path, new: Path) -> None:
    if hasattr(os, "chown"):
        stat = old.stat()
        for owner, group in ((-1, stat.st_gid), (stat.st_uid, -1)):
            with suppress(PermissionError):  # only root may give a file away
                os.chown(new, owner, group)
    shutil.copystat(old, new)  # the mode, and access control lists


@contextmanager
def _replacing_object(url: UPath, fence: Callable[[], None]) -> Iterator[BinaryIO]:
    # Written locally first: some stores publish whatever they were sent when a file is closed.
    with tempfile.TemporaryFile() as local:
        yield cast(BinaryIO, local)
        local.seek(0)
        upload = url.fs.open(url.path, "wb", autocommit=False)
        try:
            with upload:
                shutil.copyfileobj(local, upload)
            fence()
        except BaseException:
            upload.discard()
            raise
        upload.commit()
