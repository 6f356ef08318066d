"""Paths as users write them: on this machine, under `~`, or as URLs that fsspec opens."""

import os
import re
from pathlib import Path

import fsspec
from upath import UPath

from perf_dagster.records import BatchError

type Location = Path | UPath  # a local file is always a Path

# One slash is enough, because `Path("s3://a/b")` holds "s3:/a/b". One letter is a Windows drive.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+):/{1,2}(.*)", re.DOTALL)
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}


def is_path(value: object) -> bool:
    """Whether this names files. Text does so only as a URL, since other text names an asset."""
    if isinstance(value, str):
        return "://" in value and bool(_URL.match(value))
    return isinstance(value, os.PathLike | UPath)


def resolve_path(path: str | os.PathLike[str] | UPath) -> Location:
    """A `Path` with `~` expanded, or a `UPath` for a URL. It connects to nothing."""
    if isinstance(path, UPath) and path.protocol not in ("", "file", "local"):
        return path  # with its storage options
    text = str(path) if isinstance(path, UPath) else os.fspath(path)
    url = _URL.match(text.replace(os.sep, "/"))
    if url is None:
        return Path(os.path.expanduser(text))
    scheme, rest = url[1].lower(), url[2]
    if scheme in ("file", "local"):
        return Path("/", rest)
    try:
        fsspec.get_filesystem_class(scheme)
        return UPath(f"{scheme}://{rest}")
    except ImportError as error:
        advice = f"pip install 'perf-dagster[{_EXTRAS[scheme]}]'" if scheme in _EXTRAS else error
        raise BatchError(f"Paths that start with {scheme}:// need a driver: {advice}.") from None
    except ValueError:
        raise BatchError(f"fsspec has no filesystem for paths that start with {scheme}://.") from None


def shown_path(path: object) -> str:
    """The path for a message or metadata, without a URL's password or signature."""
    text = re.sub(r"(?<=://)[^/]*:[^/]*@", "", str(path))
    return re.sub(r"(https?://[^\s?]*)\?\S*", r"\1", text)
