"""Makes plans, runs buckets and judges the result. Nothing here knows Dagster."""
