"""Write manifests and their lists. An entry is a status and a file, and a list is rows."""

import json
import time
from dataclasses import replace

from pyiceberg.conversions import to_bytes
from pyiceberg.table.snapshots import Operation, Snapshot, Summary

from compaction_assets_tests.kit import avro_files, locations
from compaction_assets_tests.kit.avro_files import ADDED, DATA, DELETED, STATUSES
from compaction_assets_tests.kit.reference_reader import LiveFile


def added(file: LiveFile, **fields) -> tuple[int, LiveFile]:
    return ADDED, replace(file, **fields)


def write_manifest(metadata, snapshot_id, entries, *, summaries: bool, **avro_options) -> dict:
    """Returns its row, which has no sequence number until a snapshot lists it."""
    version, schema, (_, first) = metadata.format_version, metadata.schema(), entries[0]
    spec, holds_deletes = metadata.specs()[first.spec_id], first.content != DATA
    fields = spec.partition_type(schema).fields
    names = [field.name for field in fields]
    records = [
        {
            "status": status,
            "snapshot_id": file.snapshot_id or (snapshot_id if version == 1 else None),
            "sequence_number": file.sequence_number,
            "file_sequence_number": file.file_sequence_number,
            "data_file": file.data_file
            | {"partition": dict(zip(names, file.partition, strict=True))}
            | {"first_row_id": file.first_row_id},
        }
        for status, file in entries
    ]
    header = {
        "schema": schema.model_dump_json(),
        "partition-spec": json.dumps(spec.model_dump()["fields"]),
        "partition-spec-id": str(spec.spec_id),
        "format-version": str(version),
        "content": "deletes" if holds_deletes else "data",
    }
    partition = tuple((field.field_id, field.name, str(field.field_type)) for field in fields)
    location = locations.new_location(metadata, "metadata", "-m0.avro")
    avro_schema = avro_files.entry_schema(version, partition)
    ages = {file.sequence_number for status, file in entries if status != DELETED}
    row = {
        "manifest_path": location,
        "manifest_length": avro_files.write(location, avro_schema, records, header, **avro_options),
        "partition_spec_id": spec.spec_id,
        "content": int(holds_deletes),
        "sequence_number": None,
        "min_sequence_number": min(ages - {None}, default=None),
        "added_snapshot_id": snapshot_id,
    }
    if summaries:
        row["partitions"] = [
            _summary(field.field_type, {file.partition[index] for _, file in entries})
            for index, field in enumerate(fields)
        ]
    for wanted, name in STATUSES.items():
        counts = [file.data_file["record_count"] for status, file in entries if status == wanted]
        row |= {f"{name}_files_count": len(counts), f"{name}_rows_count": sum(counts)}
    return row


def write_snapshot(metadata, snapshot_id, rows, parent, sequence_number, operation) -> Snapshot:
    """Write a list, numbering its new rows in place."""
    version = metadata.format_version
    sequence_number = sequence_number if version > 1 else 0
    for row in rows:
        for name in ("sequence_number", "min_sequence_number"):
            if row.get(name, 0) is None:
                row[name] = sequence_number
    lineage = _assign_row_ids(rows, metadata.next_row_id) if version > 2 else {}
    location = locations.new_location(metadata, "metadata", "-list.avro")
    header = {"format-version": str(version)}
    avro_files.write(location, avro_files.list_schema(version), rows, header)
    return Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent and parent.snapshot_id,
        sequence_number=sequence_number,
        timestamp_ms=int(time.time() * 1000),
        manifest_list=location,
        summary=Summary(Operation(operation)),
        schema_id=metadata.current_schema_id,
        **lineage,
    )


def _assign_row_ids(rows: list[dict], first: int) -> dict:
    """Returns the snapshot's two fields."""
    upcoming = first
    for row in rows:
        if not row.get("content") and row.get("first_row_id") is None:
            row["first_row_id"] = upcoming
            upcoming += row["added_rows_count"] + row["existing_rows_count"]
    return {"first_row_id": first, "added_rows": upcoming - first}


def _summary(kind, values: set) -> dict:
    summary = {"contains_null": None in values}
    if known := sorted(values - {None}):
        summary["lower_bound"] = to_bytes(kind, known[0])
        summary["upper_bound"] = to_bytes(kind, known[-1])
    return summary
