"""The types that PostgreSQL and Arrow do not share."""

from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

_MAX_DECIMAL_DIGITS = 38
_JSON = msgspec.json.Encoder(enc_hook=str, decimal_format="number")
_WIDER = {pa.uint64(): pa.decimal128(20), pa.date64(): pa.date32(), pa.float16(): pa.float32()}


def sent_as_text(field: pa.Field) -> bool:
    """ADBC gives the raw bytes of a type that it does not know, and `money` as a count of cents."""
    kind = field.type.value_type if pa.types.is_list(field.type) else field.type
    name = (field.metadata or {}).get(b"POSTGRESQL:type", b"")
    return isinstance(kind, pa.OpaqueType) or name.lstrip(b"_") in (b"money", b"interval")


def read_as(field: pa.Field) -> pa.DataType:
    metadata = field.metadata or {}
    if metadata.get(b"POSTGRESQL:type") == b"numeric":
        precision, scale = divmod(int(metadata[b"POSTGRESQL:typmod"]) - 4, 2**16)
        if 0 < precision <= _MAX_DECIMAL_DIGITS and scale <= precision:
            return pa.decimal128(precision, scale)
    return pa.string() if sent_as_text(field) else field.type


def for_postgres(table: pa.Table) -> pa.Table:
    """A list of plain values is an array, and anything deeper is JSON. Text can hold no NUL."""
    return pa.table([_writable(column.combine_chunks()) for column in table.columns], table.column_names)


def _writable(column: pa.Array) -> pa.Array:
    kind = column.type
    if kind in (pa.string(), pa.large_string()):
        return pc.replace_substring(column, "\0", "\ufffd")
    if isinstance(kind, pa.JsonType):
        return _json(column.storage)
    if _is_list(kind) and not pa.types.is_nested(kind.value_type):
        lists = column.cast(pa.list_(kind.value_type))
        offsets = pc.subtract(lists.offsets, lists.offsets[0])
        values = lists.values[lists.offsets[0].as_py() : lists.offsets[-1].as_py()]
        return pa.ListArray.from_arrays(offsets, _writable(values), mask=lists.is_null())
    if pa.types.is_nested(kind):
        values = column.to_pylist(maps_as_pydicts="lossy")
        return _json(
            pa.array([None if value is None else _JSON.encode(value) for value in values], pa.string())
        )
    return column.cast(_WIDER.get(kind, kind))


def _json(texts: Any) -> pa.Array:
    # Escaped backslashes are spelt another way first, so that only a real \u0000 is replaced.
    texts = pc.replace_substring(texts, "\\\\", "\\u005c")
    return pc.replace_substring(texts, "\\u0000", "\\ufffd").cast(pa.string()).cast(pa.json_())


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))
