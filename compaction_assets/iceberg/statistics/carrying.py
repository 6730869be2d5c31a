"""Readers look statistics up by snapshot, so one that keeps its parent's rows needs them too."""

from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import SetStatisticsUpdate

from compaction_assets.iceberg.commits.summary import keeps_rows


def schema_of(metadata: TableMetadata, snapshot: Snapshot) -> Schema:
    found = None if snapshot.schema_id is None else metadata.schema_by_id(snapshot.schema_id)
    return metadata.schema() if found is None else found


def carried_statistics(metadata: TableMetadata, snapshot: Snapshot) -> list[SetStatisticsUpdate]:
    """The same file serves both snapshots. Expiry erases it when neither is left."""
    files = [
        file for file in metadata.statistics if file.snapshot_id == snapshot.parent_snapshot_id
    ]
    if not (
        files and keeps_rows(snapshot) and (parent := metadata.snapshot_by_id(files[0].snapshot_id))
    ):
        return []
    then, now = schema_of(metadata, parent), metadata.schema()
    # A widened type has other hashes, so new rows could not be added to its sketch.
    alike = {id for id in then.field_ids & now.field_ids if then.find_type(id) == now.find_type(id)}
    blobs = [blob for blob in files[0].blob_metadata if alike.issuperset(blob.fields)]
    carried = files[0].model_copy(
        update={"snapshot_id": snapshot.snapshot_id, "blob_metadata": blobs}
    )
    return [SetStatisticsUpdate(statistics=carried)]
