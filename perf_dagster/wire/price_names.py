"""Finds a model in genai-prices, from the server's address and the name that the model has there."""

import re
from contextlib import suppress
from typing import Any

# A gateway's prefix that says whose bill it passes on. "openai/" says only which API is spoken.
_BILLED_BY = {"bedrock": "aws", "vertex_ai": "google", "gemini": "google", "openrouter": "openrouter"}
# Names that only their vendor serves, so that whoever offers one passes on the vendor's bill.
_CLOSED_MODELS = {
    "openai": r"(ft:)?(gpt-[3-9]|gpt-\d\d|chatgpt-|o\d)|text-embedding-(3|ada)",
    "anthropic": "claude-",
    "aws": r"([a-z-]+\.)?(anthropic|amazon)\.",
    "google": "gemini-",
    "x-ai": "grok-",
    "voyageai": "voyage-",
}


def find_model(address: str, name: str) -> tuple[Any, Any] | None:
    """genai-prices' provider and model."""
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    segments = name.lower().split("/")
    try:
        provider = snapshot.find_provider(None, None, address)
    except LookupError:
        vendors = (vendor for vendor, pattern in _CLOSED_MODELS.items() if re.match(pattern, segments[-1]))
        if (vendor := _BILLED_BY.get(segments[0]) or next(vendors, None)) is None:
            return None
        provider = snapshot.find_provider(None, vendor, None)
    for start in range(len(segments)):  # "models/gemini-...", "bedrock/converse/us.anthropic..."
        with suppress(LookupError):
            return provider, snapshot.find_provider_model("/".join(segments[start:]), provider, None, None)[1]
    return None
