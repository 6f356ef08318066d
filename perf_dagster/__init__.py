"""LLM batches as Dagster assets: durable, gated and fast."""

# Conda's SQLite needs conda's C++ library. If pyarrow loads the system's first, no store can be opened.
import sqlite3  # noqa: F401

import lazy_loader

# The public names are in `__init__.pyi`. Each is imported when it is first used, so that the command
# line and the policy load no Dagster.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
