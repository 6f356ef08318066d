"""A table of tickets in a warehouse, and the nightly job that answers it, run through `Job`."""

import datetime as dt

from perf_dagster import CommitPolicy, SqlQuery, SqlTable
from perf_dagster.engine.options import PlanOptions
from perf_dagster.engine.table_sink import TableSink
from tests.support.notebook import Notebook, finish

SQL = "select id, text, updated_at from tickets"
HALF_MAY_FAIL = CommitPolicy(max_failure_rate=0.5)


def day(number):
    return dt.datetime(2020, 1, 1) + dt.timedelta(days=number)


class Nights(Notebook):
    def __init__(self, provider, store_url, warehouse):
        super().__init__(provider, store_url)
        self.warehouse = warehouse
        self.source = SqlQuery(warehouse.url, SQL, cursor="updated_at")
        self.destination = SqlTable(warehouse.url, "triage")
        self.options |= {"write": "upsert"}

    def write(self, ids, on, text="ticket"):
        """Add or change these tickets."""
        with self.warehouse.connect() as connection:
            connection.execute(
                "create table if not exists tickets (id bigint, text text, updated_at timestamp)"
            )
            connection.execute("delete from tickets where id = any($1::bigint[])", [list(ids)])
            connection.execute(
                "insert into tickets select id, $2::text || ' ' || id, $3::timestamp "
                "from unnest($1::bigint[]) as new(id)",
                [list(ids), text, day(on)],
            )

    def sink_of(self, job):
        return TableSink(self.destination, job.definition, job.plans, job.partition)

    def publish(self, config=None, **options):
        with self.job(**options) as job:
            self.report = job.plan(self.source, PlanOptions(**config or {}), self.sink_of(job))
            job.send()
            return finish(job.publish(self.sink_of(job))).verdict

    @property
    def table(self):
        return dict(self.warehouse("select id, answer from triage"))

    @property
    def failed(self):
        return sorted(id for (id,) in self.warehouse("select id from triage_failures"))
