"""What one deployment remembers about a batch from run to run."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from perf_dagster.store.database import Database
from perf_dagster.store.schema import state


class State:
    """Named JSON values, for one partition of the batch, or with the period "" for all of it."""

    def __init__(self, db: Database, batch: int, deployment: str, period: str) -> None:
        self._db = db
        self._owner = {"batch": batch, "deployment": deployment, "period": period}

    def get(self, name: str) -> Any:
        """None if it was never set."""
        return self._db.value(sa.select(state.c.value).filter_by(**self._owner, name=name))

    def in_other_deployments(self, name: str) -> list[Any]:
        ours = self._owner
        query = sa.select(state.c.value).filter_by(batch=ours["batch"], period=ours["period"], name=name)
        return [value for (value,) in self._db.rows(query.where(state.c.deployment != ours["deployment"]))]

    def set(self, name: str, value: Any) -> None:
        self._db.write(lambda connection: self.save(connection, {name: value}))

    def save(self, connection: sa.Connection, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            connection.execute(
                self._db.dialect.insert(state)
                .values(**self._owner, name=name, value=value)
                .on_conflict_do_update(index_elements=state.primary_key.columns, set_={"value": value})
            )
