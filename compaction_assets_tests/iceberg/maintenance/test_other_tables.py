"""Orphan removal leaves other tables' files alone."""

import gzip
from contextlib import suppress

import pytest
from pyiceberg.exceptions import ForbiddenError

from compaction_assets import CompactionError
from compaction_assets_tests.kit.lake import local
from compaction_assets_tests.kit.rival import Rival

ALL = {"remove_orphans": True, "max_orphan_share": 1}


@pytest.mark.parametrize("sql", [False, True], ids=["other catalog", "same catalog"])
@pytest.mark.parametrize("where", ["t2", "t/inner", "t/data/inner", "t/metadata/inner"])
def test_table_beside_or_inside_keeps_its_files(make, where, sql):
    table = make(sql=sql)
    other = make("other", sql=sql, location=f"file://{table.warehouse}/{where}")
    table.append()
    other.append()
    other.stray()
    table.wait(days=4)
    orphan = table.stray()

    with table.removing(orphan):
        table.maintain(**ALL)


def test_table_inside_is_seen_though_its_metadata_files_are_named_as_ours_are(make):
    table = make()
    other = make("other", location=f"{table.location}/inner")
    ours = [local(table.catalog.location).name]
    table.append()
    other.append()
    ours.append(local(table.catalog.location).name)
    for path, name in zip(sorted(other.folder.glob("metadata/*.json")), ours, strict=True):
        path.rename(path.with_name(name))
    table.wait(days=4)

    with table.removing():
        table.maintain(**ALL)


@pytest.mark.parametrize("metadata", ["t/metadata", "t/theirs", "t/theirs/metadata"])
@pytest.mark.parametrize("compressed", [False, True])
def test_table_of_another_catalog_at_the_same_location_keeps_its_files(make, metadata, compressed):
    table = make()
    folder = table.warehouse / metadata
    before = table.on_disk()
    other = make("other", location=table.location, properties={"write.metadata.path": str(folder)})
    other.append()
    for path in map(local, table.on_disk() - before):
        if compressed and path.suffix == ".json":
            path.write_bytes(gzip.compress(path.read_bytes()))
            path.rename(str(path).replace(".metadata.json", ".gz.metadata.json"))
    table.append()
    table.wait(days=4)

    with table.removing(), suppress(CompactionError):
        table.maintain(**ALL)


@pytest.mark.parametrize("key", ["write.data.path", "write.object-storage.path"])
@pytest.mark.parametrize("ending", ["/", "\n", "/\r\n"])
def test_folder_that_another_table_of_the_catalog_writes_to_is_left(make, key, ending):
    table = make(sql=True)
    make("other", sql=True, properties={key: f"file:{table.folder}/data{ending}"})
    table.append()
    table.stray("data/theirs.parquet")
    orphan = table.stray("metadata/old.avro")

    with table.removing(orphan):
        assert "left alone" in table.maintain(**ALL).warnings[0]


@pytest.mark.parametrize(
    ("folder", "is_searched"), [("pool", False), ("pool/t", True), ("", False)]
)
def test_data_path_outside_is_searched_only_if_named_after_the_table(table, folder, is_searched):
    table.configure({"write.data.path": f"file://{table.warehouse}/{folder}"})
    table.append()
    stray = table.stray(f"../{folder}/a.parquet")

    with table.removing(*[stray] * is_searched):
        assert bool(table.maintain(**ALL).warnings) != is_searched


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/hoodie.properties"])
def test_table_of_another_format_inside_keeps_its_files(table, log):
    table.append()
    table.stray(f"inner/{log}")
    table.stray("inner/part-0.parquet")

    with table.removing():
        table.maintain(**ALL)


def test_second_registration_in_the_catalog_keeps_its_metadata_file(make):
    table = make(sql=True)
    table.append()
    twin = table.catalog.register_table("db.twin", table.rival.table.metadata_location)
    twin.transaction().set_properties(owner="them").commit_transaction()
    table.append()
    table.wait(days=4)

    with table.removing():
        table.maintain(**ALL)


@pytest.mark.parametrize("commits", [1, 2])
def test_table_that_has_moved_on_in_another_catalog_keeps_its_new_files(make, commits):
    table = make(sql=True)
    table.append()
    table.catalog.register_table("db.moved", table.rival.table.metadata_location)
    for _ in range(commits):
        Rival(table.catalog, "db.moved").append(table.rows())
    table.catalog.drop_table("db.moved")
    table.wait(days=4)

    with table.removing(), suppress(CompactionError):
        table.maintain(**ALL)


@pytest.mark.parametrize("error", [ConnectionError("reset"), ForbiddenError("not yours")])
def test_neighbour_that_cannot_be_loaded_stops_the_removal_unless_it_never_can(
    make, error, monkeypatch
):
    monkeypatch.setattr("compaction_assets.storage.retries.FIRST_WAIT_SECONDS", 0)
    table = make(sql=True)
    make("other", sql=True)
    table.append()
    stray = table.stray()

    def load_table(identifier):
        if identifier != table.name:
            raise error
        return table.rival.table

    table.client.load_table = load_table

    if isinstance(error, ForbiddenError):
        with table.removing(stray):
            assert "db.other" in table.maintain(**ALL).warnings[0]
    else:
        with table.removing(), pytest.raises(CompactionError, match=r"db\.other"):
            table.maintain(**ALL)
