"""Orphan removal from an inventory, as tools write one and as people save one."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import CompactionError, InvalidPolicyError, maintain

OLD = datetime.now(UTC).replace(microsecond=0) - timedelta(days=9)


class Stocked:
    def __init__(self, lake, folder: Path) -> None:
        self.table, self._folder = lake.fragmented(), folder
        self.root = Path(self.table.location().removeprefix("file://"))
        self.orphan = self.add("data/left, over.parquet")

    def add(self, name: str) -> Path:
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("PAR1")
        os.utime(path, (OLD.timestamp(),) * 2)
        return path

    def files(self) -> list[Path]:
        return sorted(path for path in self.root.rglob("*") if path.is_file())

    def csv(
        self, header="file_path,last_modified", line='"{path}",{time}', start="", end="\n"
    ) -> str:
        lines = (
            line.format(path=path, time=OLD.isoformat(), size=path.stat().st_size)
            for path in self.files()
        )
        (path := self._folder / "inventory.csv").write_bytes(
            (start + end.join([header, *lines])).encode()
        )
        return str(path)

    def remove(self, inventory: str) -> set[Path]:
        before = self.files()
        maintain(self.table, remove_orphans=True, orphan_inventory=inventory)
        return set(before) - set(self.files())


@pytest.fixture
def stocked(lake, tmp_path):
    return Stocked(lake, tmp_path)


@pytest.mark.parametrize(
    "saved",
    [
        {},
        {"line": '"{path}",2020-01-31T09:00:00.5009045240Z'},
        {"start": "\ufeff", "end": "\r\n"},
        {"header": "Last-Modified, Location", "line": '{time},"file://{path}"'},
        {"header": "path,last_modified,size", "line": '"file:{path}",{time},'},
    ],
)
def test_old_file_that_the_inventory_names_is_removed_and_no_other(stocked, saved):
    inventory = stocked.csv(**saved)
    stocked.add("data/newer.parquet")

    assert stocked.remove(inventory) == {stocked.orphan}


def test_parquet_from_spark_with_young_files_and_those_of_a_neighbour(stocked, tmp_path):
    young, neighbour = stocked.add("data/young.parquet"), stocked.add("../events2/data/a.parquet")
    rows = [
        {
            "file_path": f"file:{path.resolve()}",
            "last_modified": datetime.now(UTC) if path == young else OLD,
        }
        for path in (*stocked.files(), neighbour)
    ]
    pq.write_table(
        pa.Table.from_pylist(rows),
        inventory := tmp_path / "list.parquet",
        use_deprecated_int96_timestamps=True,
    )

    assert stocked.remove(str(inventory)) == {stocked.orphan}
    assert neighbour.exists()


def test_file_that_was_committed_or_written_again_since_is_kept(stocked):
    added = stocked.root / "data" / "added.parquet"
    added.write_bytes(
        next(
            p for p in stocked.files() if p.stat().st_size > 4 and p.suffix == ".parquet"
        ).read_bytes()
    )
    os.utime(added, (OLD.timestamp(),) * 2)
    inventory = stocked.csv()

    stocked.orphan.write_text("PAR2")
    stocked.table.add_files([str(added)])

    assert not stocked.remove(inventory)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (
            {"header": "file_path;last_modified", "line": "x;{time}"},
            "its columns are file_path;last",
        ),
        ({"line": '"{path}",2020-01-31 09:00:00'}, "its times must have a zone"),
        ({"line": '"{path}",1580461200'}, "its times must have a zone"),
        ({"line": '"/elsewhere{path}",{time}'}, "has no metadata file under"),
    ],
)
def test_inventory_that_could_be_misread_erases_nothing(stocked, saved, message):
    with pytest.raises(CompactionError, match=message):
        stocked.remove(stocked.csv(**saved))

    assert stocked.orphan.exists()


@pytest.mark.parametrize("start", ["", "./"])
def test_paths_may_be_relative(stocked, monkeypatch, start):
    monkeypatch.chdir(stocked.root.parent)
    inventory = Path(stocked.csv())
    inventory.write_text(inventory.read_text().replace(f"{stocked.root.parent}/", start))

    assert stocked.remove(str(inventory)) == {stocked.orphan}


def test_table_whose_metadata_the_inventory_lacks_keeps_its_files(stocked):
    stocked.add("inner/data/live.parquet")
    inventory = stocked.csv()
    stocked.add("inner/metadata/v1.metadata.json")

    assert stocked.remove(inventory) == {stocked.orphan}


def test_metadata_is_taken_as_it_is_now(stocked):
    inventory = stocked.csv()
    stocked.add("metadata/00001-a.metadata.json").write_text('{"table-uuid": "another"}')

    with pytest.raises(CompactionError, match="belongs to another table in the same folder"):
        stocked.remove(inventory)


def test_row_for_a_folder_or_a_file_that_has_gone_is_passed_over(stocked):
    gone, folder = stocked.add("data/gone.parquet"), stocked.add("data/day=1")
    inventory = stocked.csv()
    gone.unlink()
    folder.unlink()
    folder.mkdir()

    assert stocked.remove(inventory) == {stocked.orphan}


def test_signature_in_the_inventorys_address_is_not_shown(stocked):
    with pytest.raises(CompactionError, match=r"inventory\.csv\?sig=\*\*\*") as error:
        stocked.remove("nowhere://host/inventory.csv?sig=SECRET")

    assert "SECRET" not in str(error.value)


def test_slips(stocked):
    with pytest.raises(CompactionError, match="Cannot use the inventory /no/such"):
        stocked.remove("/no/such.csv")
    with pytest.raises(InvalidPolicyError, match="Add remove_orphans"):
        maintain(stocked.table, expire=True, orphan_inventory=stocked.csv())
