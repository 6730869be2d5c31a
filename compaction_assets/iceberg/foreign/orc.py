"""An ORC data or delete file as rows of stored values.

pyarrow's reader is faster, but it overflows times after 2262 and decodes a whole stripe at once.
"""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, BinaryIO

import pyarrow as pa
import pyorc

from compaction_assets.iceberg.foreign.copies import field_of
from compaction_assets.parquet.read.source import MappingError

_PRIMITIVES = {
    "BOOLEAN": pa.bool_(),
    **dict.fromkeys(("BYTE", "SHORT", "INT"), pa.int32()),
    "LONG": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    **dict.fromkeys(("STRING", "CHAR", "VARCHAR"), pa.large_string()),
    "BINARY": pa.large_binary(),
    "DATE": pa.date32(),
}
_BATCH_ROWS = 256


def read(stream: BinaryIO) -> tuple[list[pa.Field], Iterator[Any]]:
    def ticks(seconds: int, nanos: int, _: object) -> int:
        count, rest = divmod(seconds * 10**9 + nanos, 1 if unit == "ns" else 1000)
        if rest:
            raise MappingError(
                "it has a time finer than its column. Rewrite it with another engine"
            )
        return count

    def converter(from_orc: Any) -> Any:
        return SimpleNamespace(from_orc=from_orc, to_orc=None)

    kinds = pyorc.TypeKind
    converters = {
        kinds.DATE: converter(int),
        **dict.fromkeys((kinds.TIMESTAMP, kinds.TIMESTAMP_INSTANT), converter(ticks)),
    }
    reader = pyorc.Reader(stream, _BATCH_ROWS, converters=converters)
    unit = "ns" if _has_nanos(reader.schema) else "us"
    return list(_arrow_type(reader.schema, unit)), iter(reader)


def _children(stored: Any) -> dict[str, Any]:
    if stored.kind.name == "MAP":
        return {"key": stored.key, "value": stored.value}
    return {"element": stored.type} if stored.kind.name == "LIST" else getattr(stored, "fields", {})


def _has_nanos(stored: Any) -> bool:
    is_own = stored.attributes.get("iceberg.timestamp-unit") == "NANOS"
    return is_own or any(map(_has_nanos, _children(stored).values()))


def _has_floats(stored: Any) -> bool:
    is_own = stored.kind.name in ("FLOAT", "DOUBLE")
    return is_own or any(map(_has_floats, _children(stored).values()))


def _arrow_type(stored: Any, unit: str) -> pa.DataType:
    below = [
        field_of(name, _arrow_type(child, unit), child.attributes.get("iceberg.id"))
        for name, child in _children(stored).items()
    ]
    match stored.kind.name:
        case "STRUCT":
            return pa.struct(below)
        case "LIST":
            return pa.large_list(below[0])
        case "MAP" if _has_floats(stored.key):
            # It would be read into a dict, to which 0.0 and -0.0 are one key.
            raise MappingError("it has a map with float keys. Rewrite it with another engine")
        case "MAP":
            return pa.map_(below[0].with_nullable(False), below[1])
        case "DECIMAL":
            return pa.decimal128(stored.precision, stored.scale)
        case "TIMESTAMP" | "TIMESTAMP_INSTANT":
            return pa.timestamp(unit)
        case "LONG" if stored.attributes.get("iceberg.long-type") == "TIME":
            return pa.time64("us")
        case "UNION":
            raise MappingError("it has a union of several types. Rewrite it with another engine")
    return _PRIMITIVES[stored.kind.name]
