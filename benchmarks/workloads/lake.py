"""Build a workload's table once, and put it back as it was around each run.

Iceberg files never change, so going back means restoring the catalog and removing new files.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from pyiceberg.catalog import Catalog
from pyiceberg.table import Table

from benchmarks.contenders.runners.job import TABLE
from benchmarks.contents import Contents, is_sorted, read_contents
from benchmarks.workloads.registry import Workload
from compaction_assets_tests.kit import CACHE
from compaction_assets_tests.kit.clients import open_catalog


class Lake:
    """A SQLite catalog and a warehouse that hold one workload's table."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._folder = CACHE / "workloads" / workload.name
        self.catalog_file = self._folder / "catalog.db"
        self._files_folder = self._folder / "warehouse"
        self.warehouse = str(self._files_folder)
        self.storage: dict[str, str] = {}
        self._saved_catalog = self._folder / "pristine.db"
        self._record = self._folder / "pristine.json"
        # Table metadata holds absolute paths, so a moved checkout needs a new table.
        self._key = f"{workload!r} in {self._folder}"

    def catalog(self) -> Catalog:
        return open_catalog(self.catalog_file, self.warehouse, **self.storage)

    def table(self) -> Table:
        return self.catalog().load_table(TABLE)

    def requests(self) -> int:
        """How many requests object storage has had so far."""
        return 0

    def local_path(self, location: str) -> str:
        """Where DuckDB can read one of the table's files."""
        return location.removeprefix("file://")

    def contents(self, scans: int = 1) -> Contents:
        return read_contents(self.table(), self.local_path, scans)

    @property
    def wants_sorting(self) -> bool:
        return not self.table().sort_order().is_unsorted

    def is_sorted(self) -> bool:
        return is_sorted(self.table(), self.local_path)

    @cached_property
    def original(self) -> Contents:
        """What the table holds before compaction. Read anew, since DuckDB's hash may change."""
        return self.contents()

    @contextmanager
    def pristine(self) -> Iterator[Contents]:
        """Hold the fragmented table for one run, and yield what it holds."""
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        with self._folder.with_suffix(".lock").open("w") as lock:
            # A second benchmark would remove the files that this one is writing.
            fcntl.flock(lock, fcntl.LOCK_EX)
            files = self._cached_files() or self._build()
            self._restore(files)
            try:
                yield self.original
            finally:
                self._restore(files)

    def _files(self) -> set[Path]:
        return {path for path in self._files_folder.rglob("*") if path.is_file()}

    def _cached_files(self) -> set[Path] | None:
        if not self._record.exists():
            return None
        record = json.loads(self._record.read_text())
        files = set(map(Path, record["files"]))
        return files if record["key"] == self._key and files <= self._files() else None

    def _build(self) -> set[Path]:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._files_folder.mkdir(parents=True)
        self._write_table()
        shutil.copyfile(self.catalog_file, self._saved_catalog)
        files = self._files()
        self._record.write_text(json.dumps({"key": self._key, "files": sorted(map(str, files))}))
        return files

    def _write_table(self) -> None:
        catalog = self.catalog()
        catalog.create_namespace(Catalog.namespace_from(TABLE))
        self.workload.build(catalog)

    def _restore(self, files: set[Path]) -> None:
        shutil.copyfile(self._saved_catalog, self.catalog_file)
        for path in self._files() - files:
            path.unlink()
        # Or the next contender would pay for writing back the last one's pages.
        os.sync()
