"""Check the field ids in the Avro schema of a manifest or a manifest list.

Fields are found by id, and a missing one reads as null. So one damaged digit in a header would
otherwise turn deletes into data, or give old rows a new sequence number.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

_LIST_ROW = {
    "manifest_path": 500, "manifest_length": 501, "partition_spec_id": 502,
    "added_snapshot_id": 503, "partitions": 507, "sequence_number": 515,
    "min_sequence_number": 516, "content": 517, "key_metadata": 519, "first_row_id": 520,
}  # fmt: skip
_ENTRY = {
    "status": 0, "snapshot_id": 1, "data_file": 2, "sequence_number": 3, "file_sequence_number": 4,
}  # fmt: skip
_FILE = {
    "file_path": 100, "file_format": 101, "partition": 102, "record_count": 103,
    "file_size_in_bytes": 104, "lower_bounds": 125, "upper_bounds": 128, "key_metadata": 131,
    "content": 134, "equality_ids": 135, "first_row_id": 142, "referenced_data_file": 143,
    "content_offset": 144, "content_size_in_bytes": 145,
}  # fmt: skip


@lru_cache(maxsize=64)
def check_field_ids(schema_json: bytes) -> None:
    """Raises `ValueError`, or `LookupError` or `TypeError` for what is no record's schema."""
    fields = json.loads(schema_json)["fields"]
    if not any("field-id" in field for field in fields):
        raise ValueError("its Avro schema has no field ids")
    if any(field["field-id"] == _LIST_ROW["manifest_path"] for field in fields):
        _by_id(fields, _LIST_ROW)
    else:
        _by_id(_by_id(fields, _ENTRY)[_ENTRY["data_file"]]["type"]["fields"], _FILE)


def _by_id(fields: list[Any], expected: Mapping[str, int]) -> dict[int, Any]:
    found = {}
    for field in fields:
        name, field_id = field["name"], field["field-id"]
        if field_id in found or expected.get(name, field_id) != field_id:
            raise ValueError(f"its Avro schema gives {name} the wrong field id, {field_id}")
        found[field_id] = field
    return found
