"""A second code location, with secrets given as text and a batch of daily partitions."""

import os

import dagster as dg
import pandas as pd

from perf_dagster import BatchResource, OpenAIProvider, llm_batch

DAYS = dg.DailyPartitionsDefinition(start_date="2024-01-01", end_date="2024-01-04")


@dg.asset
def reviews():
    return pd.DataFrame({"id": [1, 2], "text": ["One", "Two"]})


secret, base_url = os.environ["TEAM_KEY"], os.environ["TEAM_BASE_URL"]
options = {"source": reviews, "key": "id", "prompt": "{text}", "model": "m", "buckets": 2}
mood = llm_batch("mood", provider_key="own", **options)
daily = llm_batch("daily", key_prefix="team", partitions_def=DAYS, **options)
summary = llm_batch("summary", **options)
secret_url = f"{base_url}/{secret}/v1?key={secret}"

defs = dg.Definitions(
    assets=[reviews, *mood.assets, *summary.assets, *daily.assets],
    jobs=[
        dg.define_asset_job("plan", ["reviews", "mood_plan", "summary_plan"]),
        dg.define_asset_job(
            "one_day", daily.job.selection | dg.AssetSelection.assets(reviews), tags=daily.job.tags
        ),
    ],
    resources={
        "batch": BatchResource(store_url=os.environ["TEAM_STORE_URL"]),
        "own": OpenAIProvider(base_url=secret_url, api_key=secret, headers={"x-team": secret}),
        "llm": OpenAIProvider(base_url=f"{base_url}/v1", api_key=dg.EnvVar("TEAM_KEY")),
    },
    executor=dg.in_process_executor,
)
