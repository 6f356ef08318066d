"""LLM batches as Dagster assets: durable, gated and fast."""

import lazy_loader

# The public names are in `__init__.pyi`. Each is imported when it is first used, so that the command
# line and the policy load no Dagster.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
