"""LLM batches as Dagster assets: durable, gated and fast."""

from contextlib import suppress

import lazy_loader

# Conda's SQLite needs conda's C++ library. If pyarrow loads the system's first, no store can be opened.
with suppress(ImportError):
    import sqlite3  # noqa: F401

# The public names are in `__init__.pyi`. Each is imported when it is first used, so that the command
# line and the policy load no Dagster.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
