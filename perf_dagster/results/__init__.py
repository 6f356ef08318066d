"""Judges stored replies, and builds the two tables."""
