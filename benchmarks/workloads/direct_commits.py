"""Commit files through manifests of our own: pyiceberg is slower, and cannot write deletes."""

import time
import uuid
from collections.abc import Iterable
from pathlib import Path

from pyiceberg.catalog import Catalog
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate

from compaction_assets.iceberg.manifests.entries import DATA
from compaction_assets.iceberg.manifests.manifest_list import (
    read_manifest_list,
    write_manifest_list,
)
from compaction_assets.iceberg.manifests.manifest_writer import ManifestWriter, NewFile
from compaction_assets.iceberg.partitions import partitionings


def commit_files(catalog: Catalog, table: Table, commits: Iterable[Iterable[NewFile]]) -> None:
    """A snapshot for each commit to a v2 table, with a manifest for each kind of content."""
    spec = partitionings(table.metadata)[table.spec().spec_id]
    head, updates = table.current_snapshot(), []
    listed = read_manifest_list(table.io, head.manifest_list) if head else []
    for number, files in enumerate(commits, table.metadata.next_sequence_number()):
        writers: dict[bool, ManifestWriter] = {}
        for file in files:
            deletes = file.entry.content != DATA
            if deletes not in writers:
                writers[deletes] = ManifestWriter(
                    table.metadata, spec, number, holds_deletes=deletes
                )
            writers[deletes].add(file)
        for writer in writers.values():
            written = writer.write(table.io, new_location(table, "metadata", "avro"))
            listed.insert(0, written.listed_at(number))
        location = new_location(table, "metadata", "avro")
        write_manifest_list(table.io, location, listed, {"format-version": "2"})
        head = Snapshot(
            snapshot_id=number,
            parent_snapshot_id=head and head.snapshot_id,
            sequence_number=number,
            timestamp_ms=int(time.time() * 1000),
            manifest_list=location,
            summary=Summary(Operation.OVERWRITE),
            schema_id=table.schema().schema_id,
        )
        move = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=number)
        updates += [AddSnapshotUpdate(snapshot=head), move]
    catalog.commit_table(table, (), tuple(updates))


def new_location(table: Table, folder: str, extension: str) -> str:
    Path(table.location(), folder).mkdir(parents=True, exist_ok=True)
    return f"{table.location()}/{folder}/{uuid.uuid4()}.{extension}"
