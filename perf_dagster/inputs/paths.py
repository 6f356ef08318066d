"""Paths as users write them: on this machine, under `~`, or as URLs that fsspec opens."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from perf_dagster.records import BatchError

# One slash is enough, because `Path("s3://a/b")` holds "s3:/a/b". One letter is a Windows drive.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+):/{1,2}(.*)", re.DOTALL)
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}


def is_path(value: object) -> bool:
    """Whether this names files. Text does so only as a URL, since other text names an asset."""
    if isinstance(value, str):
        return "://" in value and bool(_URL.match(value))
    return isinstance(value, os.PathLike) or _is_upath(value)


def resolve_path(path: Any) -> Path:
    """A `Path` with `~` expanded or, for a URL, a `UPath`, which has its methods and `.fs` and `.path`.

    It connects to nothing. A `UPath` keeps its storage options.
    """
    if not _is_upath(path) or isinstance(path, Path):
        text = os.fspath(path)
        url = _URL.match(text.replace(os.sep, "/"))
        if url is None:
            return Path(os.path.expanduser(text))
        if url[1].lower() == "file":
            return Path("/", url[2])
        path = f"{url[1].lower()}://{url[2]}"
    return _remote(path)


def is_remote(path: Path) -> bool:
    return bool(getattr(path, "protocol", ""))


def shown_path(path: object) -> str:
    """The path for a message or metadata, without a URL's password or signature."""
    text = re.sub(r"(?<=://)[^/]*:[^/]*@", "", str(path))
    return text.partition("?")[0] if text.startswith(("http://", "https://")) else text


def _is_upath(value: object) -> bool:
    upath = sys.modules.get("upath")  # whoever made a UPath has imported it
    return upath is not None and isinstance(value, upath.UPath)


def _remote(url: Any) -> Path:
    import fsspec
    from upath import UPath

    scheme = str(url).partition(":")[0]
    try:
        fsspec.get_filesystem_class(scheme)
        path: Any = UPath(url)
    except ImportError as error:
        advice = f"pip install 'perf-dagster[{_EXTRAS[scheme]}]'" if scheme in _EXTRAS else error
        raise BatchError(f"{shown_path(url)} needs a driver for {scheme}://: {advice}.") from None
    except ValueError:
        raise BatchError(
            f"Cannot open {shown_path(url)}: fsspec has no filesystem for {scheme}://."
        ) from None
    return path  # type: ignore[no-any-return]
