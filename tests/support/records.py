"""What a run left on disk."""

import sqlite3
import zlib
from contextlib import closing


def everything_in(folder):
    """The bytes of each file, and of the snapshots that Dagster compresses."""
    found = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    for path in folder.rglob("runs.db"):
        with closing(sqlite3.connect(path)) as runs:
            found += [
                zlib.decompress(body) for (body,) in runs.execute("select snapshot_body from snapshots")
            ]
    return b"\n".join(found).decode(errors="replace")
