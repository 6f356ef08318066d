"""The Dagster side: assets, resources, the schedule and the component."""
