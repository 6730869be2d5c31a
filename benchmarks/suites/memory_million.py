"""A table of a million files to maintain. They are hard links to a few empty ones."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate

from benchmarks.suites import commit_tables
from benchmarks.suites.memory_run import Usage, in_fresh_process
from compaction_assets.iceberg.maintenance.reachable_files import ReachableFiles
from compaction_assets.iceberg.manifests.manifest_list import write_manifest_list
from compaction_assets_tests.kit import CACHE

_LINKS_PER_FILE = 50_000
_FEW = 5_000


def maintenance_runs(budget_bytes: int, files: int) -> Iterator[tuple[str, Usage, bool]]:
    """Each run's name, what it used, and whether it left the right number of files."""
    CACHE.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=CACHE) as scratch:
        folder = Path(scratch, "lake")
        table = commit_tables.build(folder, manifests=100, entries_each=files // 100, inputs=1)
        data = Path(table.location(), "data")
        paths = [path for path in ReachableFiles(table.io).of(table.metadata) if "/data/" in path]

        def run(case: str, left: int, **options: object) -> tuple[str, Usage, bool]:
            options["memory_budget"] = budget_bytes
            usage = in_fresh_process("maintain", folder / "catalog.db", folder, **options)
            return case, usage, len(os.listdir(data)) == left

        _link(folder, paths + [f"{data}/orphan-{number}.parquet" for number in range(_FEW)])
        yield run(f"Removing {_FEW:,} orphans among {files:,} files", files, remove_orphans=True)
        _delete_every_row(table)
        yield run(f"Expiry that erases {files:,} files", 0, expire_older_than="0s")
        _link(folder, paths)
        yield run(f"Removing {files:,} orphans", 0, remove_orphans=True, max_orphan_share=1)


def _link(folder: Path, paths: list[str]) -> None:
    for first in range(0, len(paths), _LINKS_PER_FILE):
        (original := folder / f"original-{first}").touch()
        os.utime(original, (time.time() - 10 * 86_400,) * 2)
        for path in paths[first : first + _LINKS_PER_FILE]:
            if not os.path.exists(path):
                os.link(original, path)


def _delete_every_row(table: Table) -> None:
    parent, location = table.metadata.last_sequence_number, f"{table.location()}/metadata/none.avro"
    write_manifest_list(table.io, location, [], {"format-version": "2"})
    snapshot = Snapshot(
        snapshot_id=parent + 1,
        parent_snapshot_id=parent,
        sequence_number=parent + 1,
        manifest_list=location,
        summary=Summary(Operation.DELETE, **{"total-data-files": "0"}),
    )
    move = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=parent + 1)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), move))
