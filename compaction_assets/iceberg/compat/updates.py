"""Fix our commits on the catalogs that write metadata themselves, such as the SQL one.

pyiceberg 0.12 refuses to serialize v3, checks for a stale sequence number on v2 only, and removes
snapshots otherwise than Java. Classes of our own fix that for our commits alone; a REST catalog
sends each as the plain one that it extends. pyiceberg is told of each class when it is first used.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import Field
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table.metadata import TableMetadata, TableMetadataV3
from pyiceberg.table.refs import SnapshotRef
from pyiceberg.table.update import (
    AddSnapshotUpdate,
    AssertRefSnapshotId,
    AssertTableUUID,
    RemoveSnapshotsUpdate,
    TableRequirement,
    _apply_table_update,
)
from pyiceberg.typedef import IcebergBaseModel


class AddV3Snapshot(AddSnapshotUpdate):
    def model_post_init(self, _: Any) -> None:
        _register()


class RemoveSnapshots(RemoveSnapshotsUpdate):
    def model_post_init(self, _: Any) -> None:
        _register()


class AssertSameRefs(AssertTableUUID):
    """Also fails on a ref that was made meanwhile, for which REST has no requirement."""

    refs: Mapping[str, SnapshotRef] = Field(exclude=True)

    def validate(self, base_metadata: TableMetadata | None) -> None:  # type: ignore[override]
        super().validate(base_metadata)
        if base_metadata and base_metadata.refs != self.refs:
            raise CommitFailedException("A branch or tag has changed")


def same_refs(metadata: TableMetadata) -> list[TableRequirement]:
    """That no branch or tag has changed, as far as each kind of catalog can check it."""
    return [
        AssertSameRefs(uuid=metadata.table_uuid, refs=metadata.refs),
        *(AssertRefSnapshotId(ref=n, snapshot_id=r.snapshot_id) for n, r in metadata.refs.items()),
    ]


class _WritableMetadata(TableMetadataV3):
    def model_dump_json(self, *args: Any, **options: Any) -> str:
        return IcebergBaseModel.model_dump_json(self, *args, **options)


def _writable(metadata: TableMetadata) -> TableMetadata:
    if metadata.format_version < 3:
        return metadata
    return _WritableMetadata.model_construct(metadata.model_fields_set, **dict(metadata))


@cache
def _register() -> None:
    _apply_table_update.register(AddV3Snapshot, _add)
    _apply_table_update.register(RemoveSnapshots, _remove)


def _add(update: AddV3Snapshot, base: TableMetadataV3, context: Any) -> TableMetadata:
    if (update.snapshot.sequence_number or 0) <= base.last_sequence_number:
        raise CommitFailedException("Another branch has taken this sequence number")
    return _writable(_apply_table_update.dispatch(AddSnapshotUpdate)(update, base, context))


def _remove(update: RemoveSnapshots, base: TableMetadata, context: Any) -> TableMetadata:
    """Survivors keep their parent's id, by which Java tells a gap in history from its start."""
    gone = set(update.snapshot_ids)
    log = base.snapshot_log
    # Across a hole in the log, time travel would find the wrong snapshot.
    start = max((at + 1 for at, entry in enumerate(log) if entry.snapshot_id in gone), default=0)
    changes: dict[str, Any] = {
        name: [item for item in getattr(base, name) if item.snapshot_id not in gone]
        for name in ("snapshots", "statistics", "partition_statistics")
    }
    refs = {name: ref for name, ref in base.refs.items() if ref.snapshot_id not in gone}
    context.add_update(update)
    return _writable(base.model_copy(update={**changes, "snapshot_log": log[start:], "refs": refs}))
