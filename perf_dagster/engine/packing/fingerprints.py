"""A row's three fingerprints: asked alone, in a pack, and in the sample's pack. Part of the store's format.

The first two are the same whatever the pack's size and the row's neighbours.
"""

import hashlib


def counterpart(id: bytes) -> bytes:
    """Turns the id or fingerprint of a single answer into that of a packed one, and back."""
    return id[:-1] + bytes([id[-1] ^ 1])


def sample_fingerprint(single: bytes, pack_size: int) -> bytes:
    """For an answer that is only compared, and never published. Agreement does depend on the size."""
    return hashlib.sha256(b"%b sample %d" % (single, pack_size)).digest()[: len(single)]
