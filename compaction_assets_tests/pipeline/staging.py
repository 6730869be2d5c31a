"""Look at what rewrites leave in storage, and act on it as a second process would."""

from compaction_assets import Policy
from compaction_assets.iceberg.target import IcebergTarget
from compaction_assets.staging import committing, recovery
from compaction_assets.staging.records import StagingArea
from compaction_assets_tests.kit.lake import local
from compaction_assets_tests.kit.rival import Rival

CITIES = ("Bern", "Lima", "Oslo", "Rome")
NO_WAITING = {"commit.retry.min-wait-ms": "0", "commit.status-check.min-wait-ms": "0"}


def fragmented(lake, cities=("Oslo",), **properties):
    return lake.fragmented(cities, rows=1, properties=NO_WAITING | properties)


def rival(lake, table) -> Rival:
    return Rival(lake.catalog, table.name())


def staging_files(table, pattern="*") -> list:
    return sorted(local(f"{table.location()}/_compaction").glob(pattern))


def outputs(lake) -> set[str]:
    """The data files that rewrites have written: the lake keeps its own outside any partition."""
    return {location for location in lake.on_disk() if "/data/city=" in location}


def compactions(lake, table) -> list[int]:
    snapshots = lake.load(table).snapshots()
    return [s.snapshot_id for s in snapshots if s.summary["compaction-assets.rewrites"]]


def assert_tidy(lake, table) -> None:
    """No record or mark is left, and the outputs on disk are exactly those that the table holds."""
    assert staging_files(table) == []
    assert outputs(lake) == {path for path in lake.locations(table) if "/data/city=" in path}


class Twin:
    """Another process, which has read the staged records and acts on them later."""

    def __init__(self, lake, table) -> None:
        self.table = lake.load(table)
        self.records = recovery.survey(self._store(), "main").staged

    def commit(self):
        return committing.commit(self._store(), self.records)

    def discard(self) -> list[bool]:
        return [committing.discard(self._store(), record) for record in self.records]

    def _store(self) -> StagingArea:
        return StagingArea(IcebergTarget(self.table, Policy()))
