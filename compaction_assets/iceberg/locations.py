"""Where a table's new files go."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pyiceberg.partitioning import PartitionFieldValue, PartitionKey
from pyiceberg.table.locations import ObjectStoreLocationProvider, load_location_provider
from pyiceberg.table.metadata import TableMetadata

from compaction_assets.iceberg.partitions import Partitioning, Values
from compaction_assets.iceberg.properties import is_true

OUR_OUTPUT = re.compile(r"([0-9a-f]{32})-\d{5,}-[0-9a-f]{8}-\d{5,}-c")
"""The start of an output's name, with its rewrite's id."""

_DATA_PATHS = ("write.data.path", "write.object-storage.path", "write.folder-storage.path")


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
    table, folder = metadata.location.rstrip("/"), None
    provider = load_location_provider(table, _with_data_path(metadata.properties))
    if partition is not None and spec.fields:
        values: Any = map(PartitionFieldValue, spec.spec.fields, partition)
        folder = _Folder(list(values), spec.spec, metadata.schema(), spec.path(partition))
    if type(provider) is not ObjectStoreLocationProvider or provider.data_path.startswith(table):
        return lambda name: provider.new_data_location(name, folder)
    # Tables may share this path, so Java tells them apart by the end of their location.
    owner = "/".join(table.split("://")[-1].split("/")[1:][-2:])

    def locate(name: str) -> str:
        location = provider.new_data_location(name, folder)
        if folder and location.endswith(below := f"/{folder.path}/{name}"):
            name = below[1:]
        hashed = location[: -len(name) - 1]
        return "/".join(filter(None, (hashed, owner, name)))

    return locate


def metadata_location(metadata: TableMetadata, name: str) -> str:
    provider = load_location_provider(metadata.location, metadata.properties)
    return provider.new_metadata_location(name)


def folders_of(metadata: TableMetadata) -> tuple[str, str]:
    """Where it writes data, and where metadata."""
    return folders_at(metadata.location, metadata.properties)


def folders_at(location: str, properties: Mapping[str, str]) -> tuple[str, str]:
    data = next(filter(None, map(properties.get, _DATA_PATHS)), f"{location.rstrip('/')}/data")
    metadata = properties.get("write.metadata.path") or f"{location.rstrip('/')}/metadata"
    return data.rstrip("/"), metadata.rstrip("/")


def _with_data_path(properties: Mapping[str, str]) -> dict[str, str]:
    """pyiceberg does not know the older names of `write.data.path`."""
    keys = list(_DATA_PATHS)
    if not is_true(properties, "write.object-storage.enabled"):
        keys.remove("write.object-storage.path")
    path = next(filter(None, map(properties.get, keys)), None)
    return {**properties, "write.data.path": path} if path else dict(properties)
