"""Asks several definitions about the same rows, and reports how their answers differ."""
