"""Checks on a job's answers. Each can only make the verdict stricter."""
