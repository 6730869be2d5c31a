"""An Avro data or delete file as rows of stored values. Dates and times stay numbers."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import fastavro
import pyarrow as pa

from compaction_assets.iceberg.foreign.copies import field_of
from compaction_assets.parquet.read.source import MappingError

_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.large_string(),
    "enum": pa.large_string(),
    "bytes": pa.large_binary(),
}
_TIMES = {
    "date": pa.date32(),
    "time-millis": pa.time32("ms"),
    "time-micros": pa.time64("us"),
    **{
        f"{zone}timestamp-{name}": pa.timestamp(unit)
        for zone in ("", "local-")
        for name, unit in (("millis", "ms"), ("micros", "us"), ("nanos", "ns"))
    },
}


def read(stream: BinaryIO) -> tuple[list[pa.Field], Iterator[Any]]:
    blocks: Any = fastavro.block_reader(stream)
    text = blocks.metadata["avro.schema"]
    # Python's dates end at the year 9999, and its times at microseconds.
    physical = fastavro.parse_schema(json.loads(text, object_hook=_without_objects))
    rows = (
        fastavro.schemaless_reader(block.bytes_, physical, None)
        for block in blocks
        for _ in range(block.num_records)
    )
    # Parsing gives every named type its full name, wherever it is defined or used.
    return list(_arrow_type(fastavro.parse_schema(json.loads(text)), {})), rows


def _without_objects(schema: dict[str, Any]) -> dict[str, Any]:
    is_kept = schema.get("logicalType") == "decimal"
    return {key: value for key, value in schema.items() if key != "logicalType" or is_kept}


def _arrow_type(schema: Any, named: dict[str, pa.DataType]) -> pa.DataType:
    if isinstance(schema, list):
        if len(options := [option for option in schema if option != "null"]) > 1:
            raise MappingError("it has a union of several types. Rewrite it with another engine")
        return _arrow_type(options[0] if options else "null", named)
    if isinstance(schema, str):
        return _PRIMITIVES[schema] if schema in _PRIMITIVES else named[schema]
    found = _described(schema, named)
    if "name" in schema:
        named[schema["name"]] = found
    return found


def _described(schema: dict[str, Any], named: dict[str, pa.DataType]) -> pa.DataType:
    kind, logical = schema["type"], schema.get("logicalType")
    if logical == "decimal":
        return pa.decimal128(schema["precision"], schema.get("scale", 0))
    if kind == "record":
        return pa.struct(
            field_of(field["name"], _arrow_type(field["type"], named), field.get("field-id"))
            for field in schema["fields"]
        )
    if kind == "map":
        key = field_of("key", pa.large_string(), schema.get("key-id"), nullable=False)
        value = _arrow_type(schema["values"], named)
        return pa.map_(key, field_of("value", value, schema.get("value-id")))
    if kind == "array":
        items = _arrow_type(schema["items"], named)
        if logical == "map":
            return pa.map_(items[0].with_nullable(False), items[1])
        return pa.large_list(field_of("element", items, schema.get("element-id")))
    if kind == "fixed":
        return pa.binary(schema["size"])
    return _TIMES[logical] if logical in _TIMES else _arrow_type(kind, named)
