"""Store a statistics file, and attach it to its snapshot."""

from pyiceberg.table.statistics import PartitionStatisticsFile, StatisticsFile
from pyiceberg.table.update import TableUpdate

from compaction_assets import storage
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.maintenance.metadata_commit import Change, commit_metadata


def publish(
    table: TableHandle,
    file: StatisticsFile | PartitionStatisticsFile,
    data: bytes,
    update: TableUpdate,
) -> str | None:
    """Its location, unless its snapshot has expired meanwhile. Later commits do not matter."""

    def is_attached() -> bool:
        attached = (*table.metadata.statistics, *table.metadata.partition_statistics)
        return any(each.statistics_path == file.statistics_path for each in attached)

    def change() -> Change | None:
        is_wanted = table.metadata.snapshot_by_id(file.snapshot_id) and not is_attached()
        return ((), [update]) if is_wanted else None

    storage.write_bytes(table.io, file.statistics_path, data)
    commit_metadata(table, change)
    return file.statistics_path if is_attached() else None
