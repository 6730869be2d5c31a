"""On a disk, one file has many names, and one name can mean many files."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import LongType

from compaction_assets import CompactionError, Policy, compact, maintain

SCHEMA = pa.schema([("id", pa.int32())])
ARROW, FSSPEC = "pyiceberg.io.pyarrow.PyArrowFileIO", "pyiceberg.io.fsspec.FsspecFileIO"
PAIRS = Policy(min_input_files=2)


class Disk:
    """The table `db.t`, seen from the folder that holds its warehouse."""

    def __init__(self, root, warehouse, file_io):
        settings = {"uri": f"sqlite:///{root}/catalog.db", "py-io-impl": file_io}
        self.root, warehouse = root, warehouse.format(root=root)
        self.catalog = SqlCatalog("lake", warehouse=warehouse, **settings)
        self.catalog.create_namespace("db")
        self.table = self.catalog.create_table("db.t", SCHEMA)
        [metadata] = root.rglob("metadata")
        self.data = metadata.with_name("data")

    def remove_orphans(self):
        for path in self.root.rglob("*"):
            os.utime(path, (1e9, 1e9))
        return maintain(self.table, remove_orphans=True).orphans.files


@pytest.fixture(params=[ARROW, FSSPEC], ids=["pyarrow", "fsspec"])
def disk(request, tmp_path, monkeypatch, warehouse):
    (root := tmp_path / "here").mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setenv("HOME", str(root / "home"))
    made = Disk(root, warehouse, request.param)
    yield made
    made.catalog.close()


@pytest.fixture
def warehouse():
    return "file://{root}/wh"


def rows(*ids):
    return pa.table([ids], SCHEMA.names).cast(SCHEMA)


def put(path, *ids):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(rows(*ids), path)
    return path


def ids_of(table):
    return sorted(table.refresh().scan().to_arrow()["id"].to_pylist())


@pytest.mark.parametrize(
    "warehouse", ["file://{root}/wh", "wh", "file://wh", "file://./wh", "file:wh", "~/wh"]
)
def test_every_guard_holds_however_the_warehouse_is_spelled(disk):
    table, data = disk.table, disk.data
    Path("~/stray").mkdir(parents=True)
    table.append(rows(1))
    (data / "latest.parquet").symlink_to(put(data / "real.parquet", 2).name)
    table.add_files([f"{table.location()}/data/latest.parquet"])
    outside = put(disk.root / "elsewhere/mine.parquet", 3)
    (data / "raw").symlink_to(outside.parent)
    inside = {"write.data.path": f"file://{data.with_name('theirs')}"}
    neighbour = disk.catalog.create_table("db.u", SCHEMA, f"{disk.root}/u", properties=inside)
    neighbour.append(rows(4))
    orphan = put(data / "orphan.parquet", 5)

    assert [Path(at).name for at in disk.remove_orphans()] == [orphan.name]
    assert (ids_of(table), ids_of(neighbour), outside.exists()) == ([1, 2], [4], True)


def test_folder_that_moves_between_two_runs_of_one_process(disk):
    disk.table.append(rows(1))
    disk.remove_orphans()
    disk.data.symlink_to(disk.data.rename(disk.data.with_name("moved")))

    assert (disk.remove_orphans(), ids_of(disk.table)) == ((), [1])


def test_expiry_keeps_all_that_a_live_link_leads_through(disk):
    day, week, latest = (disk.root / f"{name}.parquet" for name in ("day", "week", "latest"))
    week.symlink_to(put(day, 1).name)
    latest.symlink_to(week)
    gone = put(disk.root / "gone.parquet", 2)
    disk.table.add_files([str(day), str(week), str(gone)])
    disk.table.delete()
    disk.table.add_files([str(latest)])

    maintain(disk.table, expire_older_than="0s")

    assert (ids_of(disk.table), gone.exists()) == ([1], False)


def import_by_name(disk, folder):
    os.chdir(folder)
    disk.table.add_files([put(folder / f"{n}.parquet", n).name for n in (1, 2)])


@pytest.mark.parametrize("others", [[7], [7, 8, 9], None], ids=["same size", "larger", "missing"])
def test_namesakes_of_files_added_by_a_relative_path_are_refused(disk, others):
    import_by_name(disk, disk.root)
    put(disk.root / "feb/1.parquet", 1)
    if others:
        put(disk.root / "feb/2.parquet", *others)
    os.chdir("feb")

    with pytest.raises(CompactionError, match=r"'2\.parquet': its path is relative"):
        compact(disk.table, PAIRS)

    os.chdir(disk.root)
    assert ids_of(disk.table) == [1, 2]


@pytest.mark.parametrize(
    "change",
    [
        lambda schema: schema,
        lambda schema: schema.update_column("id", LongType()),
        lambda schema: schema.add_column("more", LongType()),
    ],
)
def test_they_are_compacted_from_their_own_folder_and_never_erased(disk, change):
    import_by_name(disk, disk.root)
    change(disk.table.update_schema()).commit()
    assert compact(disk.table, PAIRS).files_after == 1
    os.chdir((namesake := put(disk.root / "feb/1.parquet", 7)).parent)

    report = maintain(disk.table, expire_older_than="0s")

    assert (ids_of(disk.table), namesake.exists()) == ([1, 2], True)
    assert "2, such as '1.parquet'. Their paths are relative" in report.warnings[0]


def test_they_are_no_orphans_from_a_folder_of_namesakes(disk):
    disk.table.append(rows(0))
    import_by_name(disk, disk.data)
    os.chdir(disk.root)
    for name in ("1.parquet", "2.parquet"):
        put(disk.root / name, 7)

    assert disk.remove_orphans() == ()


@pytest.mark.parametrize("step", [{"expire_older_than": "0s"}, {"remove_orphans": True}])
def test_nothing_is_erased_while_a_live_file_cannot_be_found(disk, step):
    disk.table.add_files([str(target := put(disk.data / "day.parquet", 1))])
    disk.table.delete()
    Path("latest.parquet").symlink_to(target)
    disk.table.add_files(["latest.parquet"])
    os.chdir(disk.data)

    with pytest.raises(CompactionError, match="its path is relative"):
        maintain(disk.table, **step)

    assert target.exists()


def test_namesake_with_other_columns_is_refused(disk):
    import_by_name(disk, disk.root)
    put(disk.root / "feb/1.parquet", 1)
    pq.write_table(rows(2).rename_columns(["no"]), "feb/2.parquet")
    assert os.path.getsize("feb/2.parquet") == os.path.getsize("2.parquet")
    os.chdir("feb")

    with pytest.raises(CompactionError, match="its path is relative"):
        compact(disk.table, PAIRS)


def test_relative_data_folder_is_compacted_and_freed_from_where_it_is_found(disk):
    table = disk.table
    table.append(rows(1))
    table.append(rows(2))
    table.transaction().set_properties({"write.data.path": "data"}).commit_transaction()
    with pytest.raises(CompactionError, match="Cannot write to 'data'"):
        compact(table, PAIRS)

    for number in (3, 4):
        table.refresh().append(rows(number))
        compact(table, Policy(rewrite_all=True))
    maintain(table, expire_older_than="0s")

    assert (ids_of(table), len(os.listdir("data"))) == ([1, 2, 3, 4], 1)


def test_neighbour_with_a_relative_data_folder_keeps_its_files(disk):
    disk.table.append(rows(1))
    inside = {"write.data.path": "./wh/db/t/theirs"}
    disk.catalog.create_table("db.u", SCHEMA, properties=inside).append(rows(2))
    os.chdir(disk.data)

    assert disk.remove_orphans() == ()
