"""What the provider says, and how it counts, when a test scripts nothing."""

from hashlib import blake2b, shake_128

import numpy as np
from numpy.typing import NDArray

from perf_dagster.testing.settings import Settings

BYTES_PER_TOKEN = 4


def count_tokens(text: str) -> int:
    return -(-len(text.encode()) // BYTES_PER_TOKEN)


def first_tokens(text: str, tokens: int) -> str:
    return text.encode()[: tokens * BYTES_PER_TOKEN].decode(errors="ignore")


def default_answer(prompt: str) -> str:
    """The text that answers `prompt`: its own, always the same, and 6 to 12 tokens long."""
    digest = blake2b(prompt.encode(), digest_size=20).digest()
    return f"Answer {digest.hex()[: 16 + digest[-1] % 24]}"


def default_embedding(text: str, dimensions: int = Settings().embedding_dimensions) -> NDArray[np.float32]:
    """The unit vector that stands for `text`."""
    noise = np.frombuffer(shake_128(text.encode()).digest(dimensions), dtype=np.int8)
    vector = noise.astype(np.float32)
    vector += 0.5  # so that it is never all zeros
    vector /= np.sqrt(vector.dot(vector))
    return vector
