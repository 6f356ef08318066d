"""Names the Dagster deployment that a step runs in, so that it uses no other's plans."""

import os
import re
import uuid
from pathlib import Path

import dagster as dg

from perf_dagster.store.plans import TEMPORARY, Plans

# Dynamic partitions are the one public place in which an instance keeps a value of ours.
_NAME_HOLDER = "perf_dagster_deployment"
_TEMPORARY_HOME = ".tmp_dagster_home"  # what `dg` and `dagster` make when DAGSTER_HOME is not set
_PLANS_SEARCHED = 100


def deployment_of(instance: dg.DagsterInstance) -> str:
    if instance.is_ephemeral or (home := Path(instance.root_directory).name).startswith(_TEMPORARY_HOME):
        return TEMPORARY
    if not instance.get_dynamic_partitions(_NAME_HOLDER):
        label = re.sub(r"\W+", "-", os.environ.get("DAGSTER_CLOUD_DEPLOYMENT_NAME", home)).strip("-")
        instance.add_dynamic_partitions(_NAME_HOLDER, [f"{label or 'dagster'}-{uuid.uuid4().hex[:8]}"])
    return instance.get_dynamic_partitions(_NAME_HOLDER)[0]  # of two steps that add a name, the first wins


def adopt_old_plans(instance: dg.DagsterInstance, plan_key: dg.AssetKey, plans: Plans) -> None:
    """Plans of store format 1 name no deployment. This one's are those that its event log has."""
    if plans.deployment == TEMPORARY or plans.all():
        return
    ours = dg.AssetRecordsFilter(plan_key, asset_partitions=[plans.period] if plans.period else None)
    events = (
        record.asset_materialization
        for record in instance.fetch_materializations(ours, _PLANS_SEARCHED).records
    )
    old = (event.metadata for event in events if event and "deployment" not in event.metadata)
    if digests := {str(metadata["plan_id"].value) for metadata in old if "plan_id" in metadata}:
        plans.adopt(digests)
