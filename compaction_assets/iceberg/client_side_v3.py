"""Let the catalogs that write metadata themselves, such as the SQL one, commit to v3 tables.

pyiceberg 0.12 can apply a v3 snapshot but refuses to serialize the result, and checks for a stale
sequence number on v2 only. An update class of our own mends both for our commits alone; a REST
catalog sends it as the plain update that it extends. This module alone uses pyiceberg's private
names.
"""

from typing import Any

from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table.metadata import TableMetadataV3
from pyiceberg.table.update import AddSnapshotUpdate, _apply_table_update
from pyiceberg.typedef import IcebergBaseModel


class AddV3Snapshot(AddSnapshotUpdate):
    pass


class _WritableMetadata(TableMetadataV3):
    def model_dump_json(self, *args: Any, **options: Any) -> str:
        return IcebergBaseModel.model_dump_json(self, *args, **options)


@_apply_table_update.register(AddV3Snapshot)
def _apply(update: AddV3Snapshot, base: TableMetadataV3, context: Any) -> TableMetadataV3:
    if (update.snapshot.sequence_number or 0) <= base.last_sequence_number:
        raise CommitFailedException("Another branch has taken this sequence number")
    applied = _apply_table_update.dispatch(AddSnapshotUpdate)(update, base, context)
    return _WritableMetadata.model_construct(applied.model_fields_set, **dict(applied))
