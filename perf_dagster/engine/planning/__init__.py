"""From a source to an immutable plan in the store. Nothing here sends a request."""
