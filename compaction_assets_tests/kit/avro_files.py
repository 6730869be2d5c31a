"""Manifests and their lists as plain dicts, through fastavro and none of the product's code."""

from functools import cache

import fastavro

from compaction_assets_tests.kit import locations

EXISTING, ADDED, DELETED = 0, 1, 2
STATUSES = {EXISTING: "existing", ADDED: "added", DELETED: "deleted"}
DATA, POSITION_DELETES, EQUALITY_DELETES = 0, 1, 2
COUNTS = [
    f"{status}_{unit}_count"
    for unit in ("files", "rows")
    for status in ("added", "existing", "deleted")
]


def read(location):
    with open(locations.path_of(location), "rb") as file:
        return list(fastavro.reader(file))


def header(location):
    with open(locations.path_of(location), "rb") as file:
        return fastavro.reader(file).metadata


def write(location, schema, records, metadata, codec="deflate", **options) -> int:
    """Returns the file's length."""
    with open(locations.path_of(location), "wb") as file:
        fastavro.writer(file, schema, records, codec=codec, metadata=metadata, **options)
        return file.tell()


@cache
def entry_schema(version, partition_fields):
    """`partition_fields` holds (field id, name, Avro type)."""
    partition = _record("r102", [_optional(*field) for field in partition_fields])
    since_v2 = [
        _optional(135, "equality_ids", {"type": "array", "items": "int", "element-id": 136}),
        _optional(143, "referenced_data_file", "string"),
    ]
    since_v3 = [
        _optional(142, "first_row_id", "long"),
        _optional(144, "content_offset", "long"),
        _optional(145, "content_size_in_bytes", "long"),
    ]
    file = [
        _field(134, "content", "int") | {"default": DATA} if version > 1 else None,
        _field(100, "file_path", "string"),
        _field(101, "file_format", "string"),
        _field(102, "partition", partition),
        _field(103, "record_count", "long"),
        _field(104, "file_size_in_bytes", "long"),
        _field(105, "block_size_in_bytes", "long") | {"default": 1} if version == 1 else None,
        _optional(110, "null_value_counts", _by_field(121, "long")),
        _optional(125, "lower_bounds", _by_field(126, "bytes")),
        _optional(128, "upper_bounds", _by_field(129, "bytes")),
        *(since_v2 if version > 1 else []),
        *(since_v3 if version > 2 else []),
        _optional(9000, "a_field_of_the_future", "string"),
    ]
    entry = [
        _field(0, "status", "int"),
        (_optional if version > 1 else _field)(1, "snapshot_id", "long"),
        _optional(3, "sequence_number", "long") if version > 1 else None,
        _optional(4, "file_sequence_number", "long") if version > 1 else None,
        _field(2, "data_file", _record("r2", file)),
    ]
    return fastavro.parse_schema(_record("manifest_entry", entry))


@cache
def list_schema(version):
    summary = [
        _field(509, "contains_null", "boolean"),
        _optional(518, "contains_nan", "boolean"),
        _optional(510, "lower_bound", "bytes"),
        _optional(511, "upper_bound", "bytes"),
    ]
    summaries = {"type": "array", "items": _record("r508", summary), "element-id": 508}
    since_v2 = [
        _field(517, "content", "int") | {"default": 0},
        _field(515, "sequence_number", "long") | {"default": 0},
        _field(516, "min_sequence_number", "long") | {"default": 0},
    ]
    counted = _field if version > 1 else _optional
    fields = [
        _field(500, "manifest_path", "string"),
        _field(501, "manifest_length", "long"),
        _field(502, "partition_spec_id", "int"),
        *(since_v2 if version > 1 else []),
        counted(503, "added_snapshot_id", "long"),
        *map(counted, (504, 505, 506, 512, 513, 514), COUNTS, ["int"] * 3 + ["long"] * 3),
        _optional(507, "partitions", summaries),
        _optional(520, "first_row_id", "long") if version > 2 else None,
    ]
    return fastavro.parse_schema(_record("manifest_file", fields))


def _field(field_id, name, type):
    return {"name": name, "type": type, "field-id": field_id}


def _optional(field_id, name, type):
    return _field(field_id, name, ["null", type]) | {"default": None}


def _record(name, fields):
    return {"type": "record", "name": name, "fields": list(filter(None, fields))}


def _by_field(key_id, type):
    pair = [_field(key_id, "key", "int"), _field(key_id + 1, "value", type)]
    return {"type": "array", "logicalType": "map", "items": _record(f"k{key_id}", pair)}
