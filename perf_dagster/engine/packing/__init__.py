"""`pack`: many rows in one request, with their answers stored by row."""
