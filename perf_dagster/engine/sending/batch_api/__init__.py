"""Delivery through a provider's Batch API."""
