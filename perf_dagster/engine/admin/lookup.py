"""Finds a store, a batch and its verdicts, and creates none of them."""

from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sa

from perf_dagster.records import BatchError
from perf_dagster.store import Store, StoredBatch
from perf_dagster.store.database import Database
from perf_dagster.store.schema import identity
from perf_dagster.store.store import CONNECT_PATIENCE_S

NAMES_SHOWN = 10
_WAY_OUT = "Run this where Dagster runs, or give --store-url."


def open_store(url: str) -> Store:
    if (path := _sqlite_file(url)) and not path.is_file():
        raise BatchError(f"There is no store at {path.absolute()}. {_WAY_OUT}")
    with closing(Database(url)) as db:
        db.patience_s = CONNECT_PATIENCE_S
        if not db.read(lambda connection: sa.inspect(connection).has_table(identity.name)):
            raise BatchError(f"There is no store in the database at {db.name}. {_WAY_OUT}")
    return Store(url)


def _sqlite_file(url: str) -> Path | None:
    with suppress(sa.exc.ArgumentError, ValueError):  # Database says what is wrong with such a URL
        parsed = sa.make_url(url)
        if parsed.get_backend_name() == "sqlite" and parsed.database:
            return Path(parsed.database)
    return None


def find_batch(store: Store, name: str) -> StoredBatch:
    names = store.batch_names()
    if name not in names:
        raise BatchError(f"The store has no batch named {name!r}. It has: {_some(names)}.")
    return store.batch(name)


def find_period(batch: StoredBatch, asked: str | None) -> str:
    periods = batch.periods()
    if not periods:
        raise BatchError(f"{batch.name} has no plan yet. Materialize its plan first.")
    if (asked or "") in periods:
        return asked or ""
    if periods == [""]:
        raise BatchError(f"{batch.name} has no time partitions. Leave out --partition.")
    raise BatchError(f"Give --partition one of the time partitions of {batch.name}: {_some(periods[::-1])}.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:NAMES_SHOWN] or ["none"]) + ", ..." * (len(names) > NAMES_SHOWN)
