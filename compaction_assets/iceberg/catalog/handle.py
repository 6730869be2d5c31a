"""A user's table, kept current without losing the FileIO that it came with."""

from collections.abc import Mapping

from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Snapshot

from compaction_assets.iceberg import properties
from compaction_assets.iceberg.catalog.catalogs import UnknownTableError, load_table
from compaction_assets.iceberg.catalog.credentials import lasting_io
from compaction_assets.policy.table_properties import options_among


def last_sequence_number(metadata: TableMetadata) -> int:
    return 0 if metadata.format_version == 1 else metadata.last_sequence_number


class TableHandle:
    def __init__(self, table: Table, branch: str) -> None:
        self.name = ".".join(table.name())
        self.branch = branch
        self.io = lasting_io(table)
        self.uuid = table.metadata.table_uuid
        self.options_obeyed: Mapping[str, str] | None = None
        """The `compaction.*` properties that maintenance was worked out from."""
        self._users_table = table
        # A copy of our own, since the user's may be written through while we work.
        self.table = self._table_at(table.metadata, table.metadata_location)

    @property
    def metadata(self) -> TableMetadata:
        return self.table.metadata

    @property
    def head(self) -> Snapshot | None:
        ref = self.metadata.refs.get(self.branch)
        if ref is None or ref.snapshot_ref_type != SnapshotRefType.BRANCH:
            return None
        return self.metadata.snapshot_by_id(ref.snapshot_id)

    @property
    def hides_snapshots(self) -> bool:
        """Whether the catalog was told to send only the snapshots that refs point at."""
        return self.table.catalog.properties.get("snapshot-loading-mode") == "refs"

    @property
    def has_new_options(self) -> bool:
        return self.options_obeyed not in (None, options_among(self.metadata.properties))

    @property
    def may_erase(self) -> bool:
        """Its owner may have paused it meanwhile, or asked for more to be kept."""
        return properties.may_erase(self.metadata.properties) and not self.has_new_options

    def reload(self) -> bool:
        """Returns False, and changes nothing, if the name no longer means this table."""
        try:
            fresh = load_table(self.table.catalog, self.table.name())
        except UnknownTableError:
            return False
        if fresh.metadata.table_uuid != self.uuid:
            return False
        self.table = self._table_at(fresh.metadata, fresh.metadata_location)
        return True

    def committed(self, metadata: TableMetadata, location: str) -> None:
        """Take a commit's result, and show it to the user's table as pyiceberg's writes do."""
        self.table = self._table_at(metadata, location)
        self._users_table.metadata, self._users_table.metadata_location = metadata, location

    def _table_at(self, metadata: TableMetadata, location: str) -> Table:
        table = self._users_table
        return Table(table.name(), metadata, location, self.io, table.catalog, table.config)
