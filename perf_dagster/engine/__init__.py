"""Plans, sends, judges and publishes a batch. Start reading at `job.py`. Nothing here knows Dagster."""
