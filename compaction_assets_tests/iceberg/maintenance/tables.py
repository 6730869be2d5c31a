"""A table with a past, another engine that writes to it, and what must hold after maintenance."""

import os
import time
import uuid
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.table import update
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.transforms import IdentityTransform

from compaction_assets import Policy, maintain
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.catalogs import AnyVersionSqlCatalog, Server
from compaction_assets_tests.kit.faults import FaultyCatalog, FaultyFileIO
from compaction_assets_tests.kit.lake import EVENTS, local
from compaction_assets_tests.kit.rival import Rival
from compaction_assets_tests.pipeline.staging import NO_WAITING

ID, CITY = 1, 2
DAY, DAY_MS = 86_400, 86_400_000
_BY_CITY = PartitionSpec(PartitionField(CITY, 1000, IdentityTransform(), "city"))


class Kept:
    """Partitioned by city, with ids that count up from 0. It lies in `root`/warehouse."""

    def __init__(self, root, name, *, sql=False, version=2, location=None, properties=None):
        self.warehouse, self.name = root / "warehouse", ("db", name)
        self.location = location or f"file://{self.warehouse}/{name}"
        self.folder = local(self.location)
        properties = NO_WAITING | {"format-version": str(min(version, 2))} | (properties or {})
        if sql:
            settings = {"uri": f"sqlite:///{root}/catalog.db", "warehouse": f"file://{root}"}
            self.catalog = AnyVersionSqlCatalog("lake", **settings)
            self.catalog.create_namespace_if_not_exists("db")
            self.catalog.create_table(
                self.name, EVENTS, self.location, _BY_CITY, properties=properties
            )
            plain = SqlCatalog("lake", **settings)
            plain.engine.dispose()
            plain.engine = self.catalog.engine
        else:
            metadata = new_table_metadata(
                EVENTS, _BY_CITY, UNSORTED_SORT_ORDER, self.location, properties, uuid.uuid4()
            )
            self.catalog = plain = Server(self.name, metadata)
        self.rival, self.io = Rival(self.catalog, self.name), FaultyFileIO()
        self._plain, self.client, self._ids = plain, FaultyCatalog(plain), count()
        if version == 3:
            self.upgrade(3)

    @property
    def metadata(self):
        return self.rival.table.metadata

    def load(self):
        table = self._plain.load_table(self.name)
        table.catalog, table.io = self.client, self.io
        return table

    def maintain(self, policy=None, **options):
        return maintain(self.load(), policy and Policy(**policy), **options)

    def after_load(self, number, action) -> None:
        """Act just after the product has loaded a table for this time, counting from 1."""
        loads = count(1)

        def load_table(identifier):
            loaded = self._plain.load_table(identifier)
            if next(loads) == number:
                action()
            return loaded

        self.client.load_table = load_table

    def rows(self, city="Oslo", count=2) -> list[dict]:
        return [{ID: next(self._ids), CITY: city} for _ in range(count)]

    def append(self, *cities, branch="main", summary=None) -> int:
        files = (self.rows(city) for city in cities or ["Oslo"])
        snapshot_id = Rival(self.catalog, self.name, branch).append(*files).snapshot_id
        if summary:
            self.edit(lambda document: document["snapshots"][-1]["summary"].update(summary))
        return snapshot_id

    def overwrite(self, times=1, branch="main") -> list[int]:
        """Snapshots that share no file, each with rows of its own."""
        rival = Rival(self.catalog, self.name, branch)
        return [rival.delete(lambda row: True, self.rows()).snapshot_id for _ in range(times)]

    def point(self, name, snapshot_id, kind="tag", **retention) -> None:
        self.rival.change(
            update.SetSnapshotRefUpdate(
                ref_name=name, type=kind, snapshot_id=snapshot_id, **retention
            )
        )

    def configure(self, properties) -> None:
        self.rival.change(update.SetPropertiesUpdate(updates=properties))

    def upgrade(self, version) -> None:
        fields = {"format-version": version} | ({"next-row-id": 0} if version == 3 else {})
        self.edit(lambda document: document.update(fields))

    def edit(self, change) -> None:
        self.rival.edit_metadata(change)
        if isinstance(self.catalog, Server):
            self.catalog.read_again()

    def add_statistics(self, snapshot_id, key="statistics", location=None) -> str:
        location = location or self.stray(f"metadata/{uuid.uuid4().hex}.stats", days=0)
        file = {"snapshot-id": snapshot_id, "statistics-path": location, "file-size-in-bytes": 5}
        if key == "statistics":
            file |= {"file-footer-size-in-bytes": 1, "blob-metadata": []}
        self.edit(lambda document: document.setdefault(key, []).append(file))
        return location

    def wait(self, days) -> None:
        """Make every snapshot and file so much older."""

        def backdate(document):
            for key in ("snapshots", "snapshot-log", "metadata-log"):
                for item in document.get(key, []):
                    item["timestamp-ms"] -= int(days * DAY_MS)

        self.edit(backdate)
        for path in map(local, self.on_disk()):
            os.utime(path, (path.stat().st_mtime - days * DAY,) * 2)

    def stray(self, name="data/stray.parquet", days=10) -> str:
        path = Path(os.path.normpath(self.folder / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"stray")
        os.utime(path, (time.time() - days * DAY,) * 2)
        return f"file://{path}"

    def snapshot_ids(self) -> list[int]:
        return [snapshot.snapshot_id for snapshot in self.metadata.snapshots]

    def ids(self, ref="main") -> list[int]:
        return reader.ids(self.metadata.snapshot_by_name(ref))

    def on_disk(self) -> set[str]:
        return {
            f"file://{folder}/{name}"
            for folder, _, names in os.walk(self.warehouse)
            for name in names
        }

    def needed(self) -> set[str]:
        """What the snapshots and their statistics use, as the metadata spells it."""
        metadata = self.metadata
        statistics = (*metadata.statistics, *metadata.partition_statistics)
        return {file.statistics_path for file in statistics}.union(
            *map(reader.needed_locations, metadata.snapshots)
        )

    def assert_whole(self) -> None:
        needed = {*self.needed(), self.rival.table.metadata_location}
        assert [at for at in needed if not os.path.exists(at.removeprefix("file:"))] == []
        assert {ref.snapshot_id for ref in self.metadata.refs.values()} <= {*self.snapshot_ids()}

    def assert_tidy(self) -> None:
        """Apart from metadata files, storage holds exactly what the table needs."""
        assert {at for at in self.on_disk() if not at.endswith(".metadata.json")} == self.needed()

    @contextmanager
    def removing(self, *locations):
        """The block commits nothing, leaves no file, and removes exactly these."""
        version, before = self.rival.table.metadata_location, self.on_disk()
        yield
        assert self.rival.table.metadata_location == version
        assert (before - self.on_disk(), self.on_disk() - before) == (set(locations), set())


class Killed(BaseException):
    pass
