"""Moves stored times into the past, so that no test has to wait for them."""

from perf_dagster.store.schema import answers, jobs, owners, senders


def expire_leases(store):
    store.db.execute(owners.update().values(expires_at=0), senders.update().values(expires_at=0))


def age_answers(store, seconds):
    store.db.execute(answers.update().values(bought_at=answers.c.bought_at - seconds))


def age_jobs(store, seconds):
    store.db.execute(
        jobs.update().values(started_at=jobs.c.started_at - seconds, active_at=jobs.c.active_at - seconds)
    )
