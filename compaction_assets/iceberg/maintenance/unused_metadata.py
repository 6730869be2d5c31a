"""Remove the schemas and partition specs that no retained snapshot needs."""

from collections.abc import Collection

from pyiceberg.table import update

from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.compat.updates import same_refs
from compaction_assets.iceberg.maintenance.metadata_commit import Change, commit_metadata
from compaction_assets.iceberg.maintenance.reachable_files import ReachableFiles
from compaction_assets.iceberg.manifests.entries import fetch_manifests
from compaction_assets.iceberg.partitions import partitionings
from compaction_assets.report import RemovedMetadata


def remove_unused_metadata(
    table: TableHandle, expiring: Collection[int], *, dry_run: bool
) -> RemovedMetadata:
    """`expiring` are the snapshots that a dry run has left in place."""
    if dry_run:
        return _unused(table, expiring)
    before = table.metadata

    def change() -> Change | None:
        metadata, unused = table.metadata, _unused(table, ())
        updates: list[update.TableUpdate] = []
        if unused.spec_ids:
            updates.append(update.RemovePartitionSpecsUpdate(spec_ids=list(unused.spec_ids)))
        if unused.schema_ids:
            updates.append(update.RemoveSchemasUpdate(schema_ids=list(unused.schema_ids)))
        requirements: list[update.TableRequirement] = [
            *same_refs(metadata),
            update.AssertDefaultSpecId(default_spec_id=metadata.default_spec_id),
            update.AssertCurrentSchemaId(current_schema_id=metadata.current_schema_id),
        ]
        return (requirements, updates) if updates else None

    commit_metadata(table, change)
    after = table.metadata
    return RemovedMetadata(
        schema_ids=tuple(
            s.schema_id for s in before.schemas if after.schema_by_id(s.schema_id) is None
        ),
        spec_ids=tuple(sorted(before.specs().keys() - after.specs().keys())),
    )


def _unused(table: TableHandle, expiring: Collection[int]) -> RemovedMetadata:
    metadata, specs = table.metadata, partitionings(table.metadata)
    snapshots = [s for s in metadata.snapshots if s.snapshot_id not in expiring]
    _, manifests = ReachableFiles(table.io).listed(metadata, snapshots)
    spec_ids = {metadata.default_spec_id, *(row.partition_spec_id for row in manifests)}
    schema_ids = {metadata.current_schema_id, *(snapshot.schema_id for snapshot in snapshots)}
    spare = [schema for schema in metadata.schemas if schema.schema_id not in schema_ids]
    # A dropped column lives on in an old schema alone, but a spec or a delete may still name it.
    known = {id for s in metadata.schemas if s.schema_id in schema_ids for id in s.field_ids}
    named = {field.source_id for id in spec_ids for field in specs[id].fields}
    if any(schema.field_ids - known for schema in spare):
        for file in fetch_manifests(table.io, [row for row in manifests if row.holds_deletes]):
            for stored in file.live_entries(specs[file.manifest.partition_spec_id]):
                named.update(stored.entry.equality_ids)
    return RemovedMetadata(
        schema_ids=tuple(s.schema_id for s in spare if named.isdisjoint(s.field_ids - known)),
        spec_ids=tuple(sorted(specs.keys() - spec_ids)),
    )
