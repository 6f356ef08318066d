"""The example's assets: what workspace.yaml loads."""

from typing import Literal

import dagster as dg
import pandas as pd
from pydantic import BaseModel, Field

from perf_dagster import Accuracy, BatchResource, CommitPolicy, llm_batch
from perf_dagster.example.provider import real_provider, simulated_provider
from perf_dagster.example.tickets import BAD_ADVICE, BAD_TICKETS, make_labelled_tickets, make_tickets

GROUP, DRAFT_GROUP = "support", "bad_prompt"
# It has no run config, as Dagster would fail a backfill that adds a repair to it.
HELD_JOB = "see_a_held_batch"
BATCH_ID = "example_triage"  # apart from a batch of your own named triage, should they share a store


@dg.asset(group_name=GROUP, kinds={"pandas"})
def tickets(context: dg.AssetExecutionContext) -> pd.DataFrame:
    """Made-up support tickets."""
    return make_tickets(with_bad_ones=context.job_name == HELD_JOB)


class Triage(BaseModel):
    category: Literal["billing", "bug", "shipping", "account"]
    urgent: bool
    summary: str = Field(description="The problem, in a few words.")


triage = llm_batch(
    "triage",
    source=tickets,
    key="ticket_id",
    prompt="Triage this support ticket: {text}",
    output=Triage,
    keep=["customer_id"],
    commit=CommitPolicy(max_failure_rate=0.02),
    batch_id=BATCH_ID,
    group_name=GROUP,
    description="Each ticket's category and urgency. Published only if at most 2% of the tickets fail.",
)


@dg.asset(group_name=GROUP, kinds={"pandas"})
def triage_report(context: dg.AssetExecutionContext, triage: pd.DataFrame) -> pd.DataFrame:
    """Tickets by category. It does not run when triage is held."""
    report = triage.groupby("category").agg(tickets=("urgent", "size"), urgent=("urgent", "sum"))
    report = report.reset_index()
    records = [dg.TableRecord({str(k): v for k, v in row.items()}) for row in report.to_dict("records")]
    context.add_output_metadata({"tickets": len(triage), "report": dg.MetadataValue.table(records)})
    return report


@dg.asset(group_name=DRAFT_GROUP, kinds={"pandas"})
def labelled_tickets() -> pd.DataFrame:
    """Some of the made-up tickets, with their right category."""
    return make_labelled_tickets()


draft = llm_batch(
    "draft_triage",
    source=tickets,
    key="ticket_id",
    prompt=f"{BAD_ADVICE} Triage this support ticket: {{text}}",
    output=Triage,
    checks=[Accuracy(labelled_tickets, {"category": "true_category"}, at_least=0.9)],
    batch_id="example_draft_triage",
    group_name=DRAFT_GROUP,
    description="The triage with a bad prompt. Its accuracy check stops it after the labelled tickets.",
)

assets = [tickets, *triage.assets, triage_report]

defs = dg.Definitions(
    assets=[*assets, labelled_tickets, *draft.assets],
    jobs=[
        dg.define_asset_job("triage_tickets", assets, description="Triages the tickets, and publishes them."),
        dg.define_asset_job(
            HELD_JOB,
            assets,
            description=f"Adds {BAD_TICKETS} bad tickets, so that triage is held until you repair it.",
        ),
        dg.define_asset_job(
            "see_a_bad_prompt",
            [tickets, labelled_tickets, *draft.assets],
            description="Tries a prompt that gives all tickets one category, and buys only the labelled.",
        ),
    ],
    resources={"batch": BatchResource(), "llm": real_provider() or simulated_provider},
)
