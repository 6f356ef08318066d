"""How the two contenders that are Dagster jobs are launched."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from benchmarks.contenders.task import NOTES_FILE, Task

ALL_BUCKETS = {"dagster/asset_partition_range_start": "000", "dagster/asset_partition_range_end": "255"}
STEPS = {"plan": "triage_plan", "buckets": "triage_buckets", "gate": "triage"}


def job_of(
    task: Task, assets: Sequence[dg.AssetsDefinition], resources: Mapping[str, Any]
) -> dg.JobDefinition:
    return dg.Definitions(
        assets=assets,
        jobs=[dg.define_asset_job("benchmark")],
        resources={"io_manager": dg.FilesystemIOManager(base_dir=f"{task.folder}/tables"), **resources},
        executor=dg.multiprocess_executor.configured({"max_concurrent": task.workers}),
    ).resolve_job_def("benchmark")


def run(task: Task, job: Any) -> None:
    """A job runs in this process, and a reconstructable one on the multiprocess executor."""
    home = Path(task.folder, "dagster")
    home.mkdir(parents=True, exist_ok=True)
    with dg.DagsterInstance.local_temp(str(home), overrides={"telemetry": {"enabled": False}}) as instance:
        if isinstance(job, dg.JobDefinition):
            run_id = job.execute_in_process(instance=instance, tags=ALL_BUCKETS).run_id
        else:
            run_id = dg.execute_job(job, instance, tags=ALL_BUCKETS, raise_on_error=True).run_id
        notes = ", ".join(f"{name} {_seconds(instance, run_id, key):.2f} s" for name, key in STEPS.items())
    Path(task.folder, NOTES_FILE).write_text(notes)
    print(notes)


def _seconds(instance: dg.DagsterInstance, run_id: str, node: str) -> float:
    """From the start of the node's first step to the end of its last."""
    kinds = {dg.DagsterEventType.STEP_START, dg.DagsterEventType.STEP_SUCCESS}
    events = instance.all_logs(run_id, of_type=kinds)
    times = [event.timestamp for event in events if (event.step_key or "").partition(".")[0] == node]
    return max(times) - min(times)
