"""Where a partition's new files go."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyiceberg.partitioning import PartitionFieldValue, PartitionKey
from pyiceberg.table.locations import load_location_provider
from pyiceberg.table.metadata import TableMetadata

from compaction_assets.iceberg.partitions import Partitioning, Values


@dataclass(frozen=True)
class _Folder(PartitionKey):
    """Gives a location provider our path, since pyiceberg's fails on evolved specs."""

    path: str

    def to_path(self) -> str:
        return self.path


def data_locator(
    metadata: TableMetadata, spec: Partitioning, partition: Values | None
) -> Callable[[str], str]:
    """Gives the location for a file name. With no partition, that is above all their folders."""
    provider = load_location_provider(metadata.location, metadata.properties)
    if partition is None or not spec.fields:
        return provider.new_data_location
    values: Any = map(PartitionFieldValue, spec.spec.fields, partition)
    folder = _Folder(list(values), spec.spec, metadata.schema(), spec.path(partition))
    return lambda name: provider.new_data_location(name, folder)
