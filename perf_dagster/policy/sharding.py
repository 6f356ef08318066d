"""Keys map to a fixed set of buckets and buckets to workers, so scaling moves no key between buckets."""

from array import array

from msgspec import Struct

from perf_dagster.policy.arguments import whole_number

VIRTUAL_BUCKETS = 256

# What ECMAScript's trim() removes. Python's own set adds U+001C to U+001F and U+0085, and lacks U+FEFF.
_BLANKS = (
    "\t\n\v\f\r \u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000\ufeff"
)
_FNV_OFFSET = 0x811C9DC5
_FNV_PRIME = 0x01000193
_LOW_BYTE_TIMES_PRIME = tuple(byte * _FNV_PRIME & 0xFF for byte in range(256))


class ShardPlan(Struct, frozen=True):
    worker_count: int
    buckets: int
    worker_of_bucket: list[int]


def is_blank_key(key: str) -> bool:
    """Whether `bucket_of` refuses this key."""
    return not key.strip(_BLANKS)


def bucket_of(key: str, buckets: int = VIRTUAL_BUCKETS) -> int:
    """The 32-bit FNV-1a hash of the key's UTF-16 code units, modulo `buckets`."""
    if is_blank_key(key):
        raise ValueError("A key must not be blank.")
    if buckets == 256 and key.isascii():
        return _fnv1a_low_byte(key.encode())
    return _fnv1a(key) % whole_number("buckets", buckets, minimum=1)


def plan_shards(worker_count: int, buckets: int = VIRTUAL_BUCKETS) -> ShardPlan:
    """Deal the buckets out to the workers in turn."""
    worker_count = whole_number("worker_count", worker_count, minimum=1)
    buckets = whole_number("buckets", buckets, minimum=1)
    return ShardPlan(worker_count, buckets, [bucket % worker_count for bucket in range(buckets)])


def shard_of(key: str, plan: ShardPlan) -> int:
    return plan.worker_of_bucket[bucket_of(key, plan.buckets)]


def _fnv1a(text: str) -> int:
    code_units = array("H", text.encode("utf-16", "surrogatepass"))[1:]  # native order, less the mark
    state = _FNV_OFFSET
    for unit in code_units:
        state = (state ^ unit) * _FNV_PRIME & 0xFFFFFFFF
    return state


def _fnv1a_low_byte(code_units: bytes) -> int:
    """The hash's low byte depends on no higher bit, so a table can stand in for the multiplication."""
    state = _FNV_OFFSET & 0xFF
    for unit in code_units:
        state = _LOW_BYTE_TIMES_PRIME[state ^ unit]
    return state
