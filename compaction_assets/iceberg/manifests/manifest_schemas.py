"""The Avro schemas of the manifests that we write.

They are our own because pyiceberg's lack fields, and give `equality_ids` a type that Java rejects.
"""

import json
import re
from typing import Any

from pyiceberg.types import FixedType
from pyiceberg.utils.decimal import decimal_required_bytes

from compaction_assets.iceberg.manifests.manifest_list import avro_field
from compaction_assets.iceberg.partitions import Field, Partitioning, Values

CONTENT_ID, BLOCK_SIZE_ID, FIRST_ROW_ID = 134, 105, 142

_LOGICAL_TYPES = {
    "date": {"type": "int", "logicalType": "date"},
    "time": {"type": "long", "logicalType": "time-micros"},
    "timestamp": {"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": False},
    "timestamptz": {"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": True},
    "timestamp_ns": {"type": "long", "logicalType": "timestamp-nanos", "adjust-to-utc": False},
    "timestamptz_ns": {"type": "long", "logicalType": "timestamp-nanos", "adjust-to-utc": True},
    "binary": "bytes",
}


def entry_schema(data_file: Any, version: int) -> dict[str, Any]:
    fields = [
        avro_field(0, "status", "int"),
        avro_field(1, "snapshot_id", "long", optional=version > 1),
    ]
    if version > 1:
        fields.append(avro_field(3, "sequence_number", "long", optional=True))
        fields.append(avro_field(4, "file_sequence_number", "long", optional=True))
    fields.append(avro_field(2, "data_file", data_file))
    return {"type": "record", "name": "manifest_entry", "fields": fields}


def new_file_schema(partitioning: Partitioning, version: int) -> dict[str, Any]:
    partition = [_partition_field(field) for field in partitioning.fields]
    fields = [
        *([avro_field(CONTENT_ID, "content", "int")] if version > 1 else []),
        avro_field(100, "file_path", "string"),
        avro_field(101, "file_format", "string"),
        avro_field(102, "partition", {"type": "record", "name": "r102", "fields": partition}),
        avro_field(103, "record_count", "long"),
        avro_field(104, "file_size_in_bytes", "long"),
        *([avro_field(BLOCK_SIZE_ID, "block_size_in_bytes", "long")] if version == 1 else []),
        _map_field(108, "column_sizes", 117, "long"),
        _map_field(109, "value_counts", 119, "long"),
        _map_field(110, "null_value_counts", 121, "long"),
        _map_field(137, "nan_value_counts", 138, "long"),
        _map_field(125, "lower_bounds", 126, "bytes"),
        _map_field(128, "upper_bounds", 129, "bytes"),
        avro_field(131, "key_metadata", "bytes", optional=True),
        avro_field(132, "split_offsets", _list_of("long", 133), optional=True),
    ]
    if version > 1:
        fields.append(avro_field(135, "equality_ids", _list_of("int", 136), optional=True))
    fields.append(avro_field(140, "sort_order_id", "int", optional=True))
    if version > 2:
        fields.append(avro_field(FIRST_ROW_ID, "first_row_id", "long", optional=True))
    if version > 1:
        fields.append(avro_field(143, "referenced_data_file", "string", optional=True))
    if version > 2:
        fields.append(avro_field(144, "content_offset", "long", optional=True))
        fields.append(avro_field(145, "content_size_in_bytes", "long", optional=True))
    return {"type": "record", "name": "r2", "fields": fields}


def copied_file_schema(source_schema_json: bytes, version: int) -> tuple[dict[str, Any], bool]:
    """A source manifest's `data_file` type, brought up to the table's version.

    Also says whether `content` was put in front. `first_row_id` always moves to the end.
    """
    source = json.loads(source_schema_json)
    data_file = next(field["type"] for field in source["fields"] if field.get("field-id") == 2)
    dropped = (FIRST_ROW_ID, BLOCK_SIZE_ID) if version > 1 else (FIRST_ROW_ID,)
    fields = [field for field in data_file["fields"] if field.get("field-id") not in dropped]
    adds_content = version > 1 and all(field.get("field-id") != CONTENT_ID for field in fields)
    if adds_content:
        fields.insert(0, avro_field(CONTENT_ID, "content", "int"))
    if version > 2:
        fields.append(avro_field(FIRST_ROW_ID, "first_row_id", "long", optional=True))
    return {**data_file, "fields": fields}, adds_content


def partition_record(partitioning: Partitioning, partition: Values) -> dict[str, Any]:
    record = {}
    for field, value in zip(partitioning.fields, partition, strict=True):
        stored = field.native(value)
        if stored is not None and field.kind == "decimal":
            stored = stored.to_bytes(_fixed_size(field), signed=True)
        record[_avro_name(field.name)] = stored
    return record


def _partition_field(field: Field) -> dict[str, Any]:
    type: Any = _LOGICAL_TYPES.get(field.kind, field.kind)
    if field.kind in ("decimal", "uuid", "fixed"):
        type = {"type": "fixed", "name": f"fixed_{field.id}", "size": _fixed_size(field)}
        if field.kind != "fixed":
            type["logicalType"] = field.kind
        if field.kind == "decimal":
            type |= {"precision": field.type.precision, "scale": field.type.scale}  # type: ignore[attr-defined]
    name = _avro_name(field.name)
    renamed = {} if name == field.name else {"iceberg-field-name": field.name}
    return avro_field(field.id, name, type, optional=True) | renamed


def _fixed_size(field: Field) -> int:
    if field.kind == "decimal":
        return decimal_required_bytes(field.type.precision)  # type: ignore[attr-defined]
    return len(field.type) if isinstance(field.type, FixedType) else 16


def _avro_name(name: str) -> str:
    escaped = re.sub(r"[^A-Za-z0-9_]", lambda found: f"_x{ord(found[0]):X}", name)
    return f"_{escaped}" if escaped[0].isdigit() else escaped


def _list_of(items: str, element_id: int) -> dict[str, Any]:
    return {"type": "array", "items": items, "element-id": element_id}


def _map_field(field_id: int, name: str, key_id: int, value_type: str) -> dict[str, Any]:
    pair = {
        "type": "record",
        "name": f"k{key_id}_v{key_id + 1}",
        "fields": [avro_field(key_id, "key", "int"), avro_field(key_id + 1, "value", value_type)],
    }
    type = {"type": "array", "logicalType": "map", "items": pair}
    return avro_field(field_id, name, type, optional=True)
