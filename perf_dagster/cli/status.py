"""The `status` command."""

import click
import msgspec

from perf_dagster.cli import options
from perf_dagster.cli.terminal import at_least, say, say_json
from perf_dagster.engine.admin.lookup import find_batch, minute, open_store
from perf_dagster.engine.admin.status import BatchStatus, PlanStatus, batch_status
from perf_dagster.results.amounts import counted


@click.command()
@click.argument("batch", required=False)
@options.as_json
@options.store_url
def status(batch: str | None, as_json: bool, store_url: str) -> None:
    """Show where each batch stands, or only BATCH."""
    with open_store(store_url) as store:
        names = store.batch_names() if batch is None else [batch]
        statuses = [batch_status(find_batch(store, name)) for name in names]
    if as_json:
        say_json(msgspec.to_builtins(statuses))
        return
    for each in statuses:
        _show(each)
    if not statuses:
        say("The store has no batches.")


def _show(batch: BatchStatus) -> None:
    spent = at_least(batch.spent_usd, batch.unknown_cost)
    say(f"{batch.batch}: {batch.stored_answers:,} stored answers; {spent} spent in all")
    names_deployments = any(plan.deployment != "temporary" for plan in batch.plans)
    for plan in batch.plans:
        label = f"Partition {plan.partition}" if plan.partition else "Newest plan"
        label += f" of {plan.deployment}" * names_deployments
        say(f"  {label}: {counted(plan.rows, 'row')}, {plan.answered:,} answered; {_publication(plan)}")
        if plan.verdict is None or plan.verdict_at is None:
            say("    No verdict yet.")
        else:
            mode, reason = plan.verdict["mode"], plan.verdict["reason"]
            say_verdict(plan.verdict_at.timestamp(), mode, reason, indent="    ")
    for out in batch.provider_batches:
        say(f"  Provider batch {out.id or '(no id yet)'}: {out.rows:,} rows, {out.stage}")


def _publication(plan: PlanStatus) -> str:
    if plan.published:
        return "published"
    return "not published, but an earlier plan is" if plan.earlier_plan_published else "not published"


def say_verdict(at: float, mode: str, reason: str, indent: str = "") -> None:
    first, *others = filter(None, f"Last verdict ({minute(at)}): {mode}: {reason}".split("\n"))
    say(indent + first)
    for line in others:
        say(f"{indent}  {line}")
