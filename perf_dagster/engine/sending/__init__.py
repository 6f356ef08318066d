"""Runs the buckets of a plan: turns its requests into stored replies. Start at step.py."""
