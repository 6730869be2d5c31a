"""What the demo's terminal says: a line for each compaction or expiry, and none for an append."""

from contextlib import suppress
from pathlib import Path

from pyiceberg.catalog import Catalog
from pyiceberg.table.snapshots import Snapshot

from compaction_assets.demo import demo_lake
from compaction_assets.demo.writer import FLUSH_INTERVAL
from compaction_assets.errors import CompactionError
from compaction_assets.iceberg.catalog.catalogs import load_table
from compaction_assets.report import format_count

_ROLES = {
    demo_lake.EVENTS: f"a writer adds one every {FLUSH_INTERVAL.seconds} seconds",
    demo_lake.CUSTOMERS: "upserts, merged on read",
    demo_lake.ORDERS: "to be sorted by customer",
}


class Narrator:
    def __init__(self, catalog: Catalog, folder: Path) -> None:
        self._catalog, self._directory = catalog, folder / demo_lake.DIRECTORY
        self._snapshots = {name: self._snapshots_of(name) for name in demo_lake.TABLES}
        self._files_told = self._files_seen = self._count_files()

    def introduction(self) -> str:
        lines = [
            _line(name, f"{_size([*snapshots.values()][-1])}; {_ROLES[name]}")
            for name, snapshots in self._snapshots.items()
        ]
        lines.append(_line(demo_lake.DIRECTORY, f"{_files(self._files_told)}; plain Parquet"))
        return "\n".join(f"  {line}" for line in lines)

    def news(self) -> list[str]:
        """What has happened since the last call."""
        lines = []
        for name in demo_lake.TABLES:
            # Whoever plays with the demo may drop a table.
            with suppress(CompactionError):
                lines += [_line(name, text) for text in self._news_of(name)]
        earlier, self._files_seen = self._files_seen, self._count_files()
        # A swap goes file by file, so wait until the count stands still.
        if earlier == self._files_seen != self._files_told:
            lines.append(_line(demo_lake.DIRECTORY, f"{_files(self._files_told)} → {earlier:,}"))
            self._files_told = earlier
        return lines

    def _news_of(self, name: str) -> list[str]:
        known, current = self._snapshots[name], self._snapshots_of(name)
        self._snapshots[name] = current
        news = [
            f"{_files(removed, _figure(snapshot, 'removed-delete-files'))} → "
            f"{_figure(snapshot, 'added-data-files'):,}; the table has {_size(snapshot)}"
            for id, snapshot in current.items()
            if id not in known and (removed := _figure(snapshot, "deleted-data-files"))
        ]
        if expired := len(known.keys() - current.keys()):
            news.append(f"snapshots expired: {expired:,}")
        return news

    def _snapshots_of(self, name: str) -> dict[int, Snapshot]:
        return {each.snapshot_id: each for each in load_table(self._catalog, name).snapshots()}

    def _count_files(self) -> int:
        return len(list(self._directory.glob("date=*/[!._]*.parquet")))


def _line(name: str, text: str) -> str:
    return f"{name:<14}  {text}"


def _size(snapshot: Snapshot) -> str:
    files = _files(_figure(snapshot, "total-data-files"), _figure(snapshot, "total-delete-files"))
    rows = _figure(snapshot, "total-records") - _figure(snapshot, "total-position-deletes")
    return f"{rows:,} rows in {files}"


def _files(count: int, deletes: int = 0) -> str:
    text = format_count(count, "file")
    return f"{text} and {deletes:,} delete files" if deletes else text


def _figure(snapshot: Snapshot, name: str) -> int:
    return int(snapshot.summary.additional_properties.get(name, 0)) if snapshot.summary else 0
