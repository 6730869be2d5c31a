"""A fragmented table on S3, written and judged by pyiceberg alone."""

from collections import Counter
from contextlib import suppress

import pyarrow as pa
from pyarrow import fs
from pyiceberg.catalog import Catalog

from compaction_assets_tests.kit.clients import s3_filesystem

DAYS, APPENDS, ROWS = 4, 5, 40


class ShopTable:
    def __init__(self, catalog: Catalog, name: str) -> None:
        self.name = f"shop.{name}"
        self._s3 = s3_filesystem(catalog.properties)
        self._ids = list(range(APPENDS * ROWS))
        rows = pa.table({"id": self._ids, "day": [number % DAYS for number in self._ids]})
        catalog.create_namespace_if_not_exists("shop")
        self._table = catalog.create_table(self.name, rows.schema)
        with self._table.update_spec() as spec:
            spec.add_identity("day")
        for start in range(0, len(rows), ROWS):
            self._table.append(rows.slice(start, ROWS))
        self._originals = self.live()

    def is_compacted(self) -> bool:
        return self.files_by_day() == [1] * DAYS and len(self.live()) == DAYS

    def files_by_day(self) -> list[int]:
        folders = Counter(location.split("/")[-2] for location in self.live())
        return [folders[f"day={day}"] for day in range(DAYS)]

    def commit_times(self) -> list[float]:
        """Of the snapshots since the appends."""
        times = sorted(each.timestamp_ms / 1000 for each in self._table.refresh().snapshots())
        return times[APPENDS:]

    def is_untouched(self) -> bool:
        return self.live() == self._originals <= self._stored("data")

    def has_its_rows(self) -> bool:
        return sorted(self._table.refresh().scan().to_arrow()["id"].to_pylist()) == self._ids

    def strays(self) -> set[str]:
        """Data files that no snapshot holds, and whatever is staged."""
        return self._stored("data", "_compaction") - self._originals - self.live()

    def staged(self) -> dict[str, bytes]:
        found = {}
        for location in self._stored("_compaction"):
            # The sweep of an earlier run may be under way.
            with suppress(OSError):
                found[location] = self._s3.open_input_stream(location.removeprefix("s3://")).read()
        return found

    def live(self) -> set[str]:
        return {task.file.file_path for task in self._table.refresh().scan().plan_files()}

    def _stored(self, *folders: str) -> set[str]:
        root = self._table.location().removeprefix("s3://")
        return {
            f"s3://{info.path}"
            for folder in folders
            for info in self._s3.get_file_info(
                fs.FileSelector(f"{root}/{folder}", allow_not_found=True, recursive=True)
            )
            if info.is_file
        }
