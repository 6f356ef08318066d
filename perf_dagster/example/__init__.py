"""A support-ticket triage with a downstream report. It runs with no key, on a simulated provider."""
