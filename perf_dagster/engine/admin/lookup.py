"""Finds a store, a batch and its plans by the names that a user gives, and creates none of them."""

from datetime import UTC, datetime

from perf_dagster.records import BatchError
from perf_dagster.results.amounts import counted
from perf_dagster.store import Store, StoredBatch
from perf_dagster.store.plans import ASIDE, RUN, TEMPORARY, Plans
from perf_dagster.store.store import NoStoreError

NAMES_SHOWN = 10

_RUN = f"{TEMPORARY}{ASIDE}{RUN}"
_LABELS = {TEMPORARY: "temporary", _RUN: RUN}


def open_store(url: str) -> Store:
    try:
        return Store.existing(url)
    except NoStoreError as error:
        raise BatchError(f"{error} Run this where Dagster runs, or give --store-url.") from None


def find_batch(store: Store, name: str) -> StoredBatch:
    names = store.batch_names()
    if name not in names:
        raise BatchError(f"The store has no batch named {name!r}. It has: {some(names)}.")
    return store.batch(name)


def by_deployment(batch: StoredBatch) -> dict[str, list[Plans]]:
    """The plans of the batch's own table, by the name under which the user knows their deployment."""
    found: dict[str, list[Plans]] = {}
    for plans in batch.all_plans():
        if plans.deployment == _RUN or ASIDE not in plans.deployment:
            found.setdefault(_LABELS.get(plans.deployment, plans.deployment), []).append(plans)
    return found


def find_plans(batch: StoredBatch, deployment: str | None, partition: str | None) -> tuple[str, Plans]:
    """The deployment's name, and its plans for the partition."""
    deployments = by_deployment(batch)
    if not deployments:
        raise BatchError(f"{batch.name} has no plan yet. Materialize its plan first.")
    name = _choose(batch, deployments, deployment)
    periods = {plans.period: plans for plans in deployments[name]}
    if (partition or "") in periods:
        return name, periods[partition or ""]
    if list(periods) == [""]:
        raise BatchError(f"{batch.name} has no partitions. Leave out --partition.")
    raise BatchError(f"Give --partition one of the partitions of {batch.name}: {some(list(periods)[::-1])}.")


def _choose(batch: StoredBatch, deployments: dict[str, list[Plans]], asked: str | None) -> str:
    if asked is None:  # `run` publishes nothing, so it is never meant where there is a pipeline
        names = [name for name in deployments if name != RUN] or [RUN]
    else:  # a name ends in a random suffix, which may be left out
        names = [name for name in deployments if asked in (name, name.rpartition("-")[0])]
    if len(names) == 1:
        return names[0]
    trouble = "Several deployments have planned" if names else f"No deployment named {asked!r} has planned"
    choices = "; ".join(f"{name} ({_newest(plans)})" for name, plans in deployments.items())
    raise BatchError(
        f"{trouble} {batch.name}. Give --deployment one of: {choices}. In Dagster, the plan's metadata "
        "has the name under `deployment`."
    )


def _newest(partitions: list[Plans]) -> str:
    plan = max((plans.all()[0] for plans in partitions), key=lambda plan: plan.planned_at)
    return f"{counted(plan.rows, 'row')}, planned {minute(plan.planned_at)}"


def minute(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"


def some(names: list[str]) -> str:
    return ", ".join(names[:NAMES_SHOWN] or ["none"]) + ", ..." * (len(names) > NAMES_SHOWN)


def refuse_while_running(batch: StoredBatch, command: str) -> None:
    if batch.claimed_scopes():
        raise BatchError(
            f"A run of {batch.name} is planning, sending or publishing. {command} when it has ended."
        )
