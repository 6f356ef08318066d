"""Runs the buckets of a plan: feed, limit, send, retry, commit."""
