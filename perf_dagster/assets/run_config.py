"""The clicks in Dagster's UI that run a batch with run config. The text reads as Markdown, and in a log.

They start from the asset graph, since the batch may have no job, and Dagster fails a backfill that adds
config to a job that has its own. They launch all four assets, since a repair lasts for one plan.
"""

from perf_dagster.assets import markdown
from perf_dagster.assets.layout import Layout
from perf_dagster.engine.advice import advised_config


def steps_for(message: str, layout: Layout, period: str) -> str:
    """The paragraphs to add to a message that advises run config; empty for any other."""
    config = advised_config(message)
    return (
        config
        and f"\n\nTo run with {markdown.code(config)}, in Dagster's UI:\n\n{steps(layout, period, config)}"
    )


def steps(layout: Layout, period: str, config: str) -> str:
    selection = markdown.code(f'key:"{layout.plan_key.to_user_string()}"+2')
    pasted = markdown.code(f"ops: {{{layout.identifier}_plan: {{config: {{{config}}}}}}}")
    partitions = '"All"'
    if layout.partitions_def is not None:
        partitions = f"choose the partition {markdown.code(period)}" if period else "choose a partition"
    launch = "Launch backfill" if layout.partitions_def or layout.definition.buckets > 1 else "Launch 1 run"
    return (
        f'1. Click "Lineage" in the left menu. In the search box, paste this: {selection}\n'
        f'2. Press Enter. Click "Materialize all", then {partitions}.\n'
        f'3. Click "Config", then "Add config", and paste this: {pasted}\n'
        f'4. Click "Save config", then "{launch}". Assets that read the table do not run.'
    )
