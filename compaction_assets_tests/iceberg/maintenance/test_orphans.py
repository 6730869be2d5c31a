"""Which of a table's own files are orphans."""

import pytest
from pyiceberg.io.fsspec import FsspecFileIO

from compaction_assets import CompactionError, InvalidPolicyError, Policy, compact, prepare
from compaction_assets_tests.iceberg.maintenance.tables import ID, Killed
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.faults import FaultyFileIO, failing, once
from compaction_assets_tests.kit.lake import local

ANY_AGE = {"orphans_older_than": "0s", "allow_recent_orphans": True, "max_orphan_share": 1}


def add(table, location) -> None:
    """Commit a file under exactly this spelling."""
    file = {"file_path": location, "file_format": "PARQUET", "partition": {"city": "Oslo"}}
    file |= {"record_count": 1, "file_size_in_bytes": 5}
    table.rival.commit("append", [reader.LiveFile("", 0, None, None, None, file)])


@pytest.mark.parametrize("version", [1, 2, 3])
def test_only_old_files_that_nothing_reaches_go_as_the_dry_run_says(make, version):
    table = make(version=version)
    table.point("release", table.append("Oslo", "Rome"))
    if version > 1:
        table.rival.delete_by_position(lambda row: row[ID] == 0)
    table.overwrite(branch="side")
    (head,) = table.overwrite()
    table.add_statistics(head, location=table.stray("metadata/sketches.bin"))
    table.add_statistics(head, "partition-statistics", table.stray("metadata/counts.parquet"))
    table.wait(days=10)
    for name in ("metadata/version-hint.text", "metadata/1-a.stats", "_notes/a", "data/.a.crc"):
        table.stray(name)
    table.stray("data/young.parquet", days=2.9)
    names = ("data/a.parquet", "data/_c=1/b ü%2F+.parquet", "metadata/snap-1.avro", "loose")
    orphans = [table.stray(name, days=3.1) for name in names]

    with table.removing():
        dry = table.maintain(remove_orphans=True, dry_run=True)
    with table.removing(*orphans):
        report = table.maintain(remove_orphans=True)

    assert dry.orphans == report.orphans
    assert report.orphans.files == tuple(sorted(orphans))
    assert (report.files_freed, report.bytes_freed, report.expiry) == (4, 20, None)


def test_metadata_files_go_once_they_have_left_the_log(make):
    table = make(sql=True, properties={"write.metadata.previous-versions-max": "1"})
    first = table.rival.table.metadata_location
    table.overwrite(2)
    table.wait(days=4)

    with table.removing(first):
        table.maintain(remove_orphans=True)


@pytest.mark.parametrize("age", ["23h", "0s"])
def test_age_under_a_day_needs_the_override(table, age):
    table.append()
    stray = table.stray()

    with table.removing(), pytest.raises(InvalidPolicyError, match="allow_recent_orphans"):
        table.maintain(orphans_older_than=age)
    with table.removing(stray):
        table.maintain(orphans_older_than=age, allow_recent_orphans=True)


@pytest.mark.parametrize(
    ("stored", "spelled"),
    [
        ("data/a.parquet", "file:{}/data/a.parquet"),
        ("data/a.parquet", "{}/data/a.parquet"),
        ("data/a.parquet", "file://localhost{}/data/a.parquet"),
        ("data/a.parquet", "s3a://bucket{}/data/a.parquet"),
        ("data/a.parquet", "file://{}//data//a.parquet"),
        ("data/a.parquet", "file://{}/data/x/.././a.parquet"),
        ("data/a.parquet", "file://{}/data/a.parquet?version=1"),
        ("data/c=a b/ü.parquet", "file://{}/data/c=a%20b/%C3%BC.parquet"),
        ("data/c=a%2Fb/a.parquet", "file://{}/data/c=a%252Fb/a.parquet"),
        ("data/c=a/b/a.parquet", "file://{}/data/c=a%2Fb/a.parquet"),
        ("data/c=a%23b/a.parquet", "file://{}/data/c=a#b/a.parquet"),
        ("data/a.parquet", "file://{}/data\n/a.parquet"),
        ("data/a.parquet", "file://{}/da\tta/a.parquet\r"),
        ("data/a", "file://{}/data/a#b/c.parquet"),
        ("data\n/a.parquet", "file://{}/data\n/a.parquet"),
        ("data/u\u0308.parquet", "file://{}/data/\u00fc.parquet"),
    ],
)
def test_file_that_the_table_spells_differently_stays(table, stored, spelled):
    table.append()
    table.stray(stored)
    add(table, spelled.format(table.folder))
    orphan = table.stray("data/orphan.parquet")

    with table.removing(orphan):
        table.maintain(remove_orphans=True)


@pytest.mark.parametrize("ending", ["#copy", "?1", "\n", "\t"])
def test_orphan_whose_name_would_be_read_as_a_live_file_is_left(table, ending):
    table.append()
    (live,) = reader.live_files(table.rival.head)
    table.stray(str(local(live.location)) + ending)
    table.stray(f"data/young.parquet{ending}")
    table.stray("data/young.parquet", days=0)

    with table.removing():
        table.maintain(remove_orphans=True)


def test_orphan_whose_name_fsspec_could_take_for_a_pattern_is_left(table):
    table.append()
    table.stray("data/*.parquet")
    plain, table.io = table.stray(), FsspecFileIO({})

    with table.removing(plain):
        assert "*.parquet" in table.maintain(remove_orphans=True).warnings[0]


def test_symbolic_links_neither_hide_a_live_file_nor_lead_outside(table):
    table.append()
    table.stray("../elsewhere/theirs.parquet")
    (table.folder / "data/out").symlink_to(table.warehouse / "elsewhere")
    (table.folder / "alias").symlink_to(table.folder / "data")
    for number, link in enumerate([table.folder / "data/in", table.warehouse / "outside"]):
        link.symlink_to(local(table.stray(f"data/target-{number}.parquet")))
        add(table, f"file://{link}")
    table.wait(days=4)
    orphan = table.stray()

    with table.removing(orphan):
        table.maintain(remove_orphans=True)


def test_table_whose_location_is_a_link_loses_only_its_orphans(make, tmp_path):
    (tmp_path / "warehouse/real").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "warehouse/real")
    table = make(location=f"file://{tmp_path}/link/")
    table.append()
    table.wait(days=4)
    table.stray()

    with table.removing(f"file://{table.warehouse}/real/data/stray.parquet"):
        table.maintain(remove_orphans=True)


@pytest.mark.parametrize(("live", "strays"), [(0, 1), (2, 11)])
def test_implausible_share_stops_everything_until_it_is_allowed(table, live, strays):
    for _ in range(live):
        table.append()
    orphans = [table.stray(f"data/{number}.parquet") for number in range(strays)]
    orphans.append(table.stray("metadata/old.avro"))

    with table.removing():
        dry = table.maintain(remove_orphans=True, dry_run=True)
        with pytest.raises(CompactionError, match="max_orphan_share"):
            table.maintain(remove_orphans=True)
    assert (dry.files_freed, "would stop" in dry.warnings[0]) == (len(orphans), True)
    with table.removing(*orphans):
        table.maintain(remove_orphans=True, max_orphan_share=1)


def test_many_old_manifests_in_a_folder_of_any_name_are_plausible(make, tmp_path):
    table = make(properties={"write.metadata.path": f"file://{tmp_path}/warehouse/t/meta"})
    table.append()
    orphans = [table.stray(f"meta/{number}.avro") for number in range(20)]

    with table.removing(*orphans):
        table.maintain(remove_orphans=True)


@pytest.mark.parametrize("load", [1, 2], ids=["before listing", "after the metadata is loaded"])
def test_old_file_that_is_committed_meanwhile_stays(table, load):
    table.append()
    late, orphan = table.stray("data/late.parquet"), table.stray()
    table.after_load(load, lambda: add(table, late))

    assert table.maintain(remove_orphans=True).orphans.files == (orphan,)
    table.assert_whole()


@pytest.mark.parametrize("folder", ["t", "_compaction"])
def test_rewrite_that_is_committed_just_before_a_listing_stays(table, folder):
    table.append("Oslo", "Oslo")
    staged = prepare(table.load(), Policy(rewrite_all=True))
    table.wait(days=4)
    commit = once(staged.commit)

    class Listing(FaultyFileIO):
        def parse_location(self, location, *more):
            if location.endswith(f"/{folder}"):
                commit()
            return super().parse_location(location, *more)

    table.io = Listing()

    assert table.maintain(**ANY_AGE).files_freed == 0
    assert len(reader.live_files(table.rival.head)) == 1
    table.assert_whole()


@pytest.mark.parametrize("staging", [None, "apart", "t/staging"])
def test_removal_at_every_step_of_a_compaction_takes_nothing_of_it(make, staging):
    """The removal is not told where the records are."""
    table = make()
    table.append("Oslo", "Oslo")
    policy = Policy(rewrite_all=True, staging_location=staging and f"{table.warehouse}/{staging}")
    loaded, freed = table.load(), []

    def remove(verb, _):
        if verb in ("create", "close", "delete"):
            freed.append(table.maintain(**ANY_AGE).files_freed)

    FaultyFileIO.on(loaded, remove)
    table.client.before = lambda _: remove("create", "")

    compact(loaded, policy)

    assert set(freed) == {0}
    assert (table.ids(), len(reader.live_files(table.rival.head))) == ([0, 1, 2, 3], 1)
    table.assert_whole()


@pytest.mark.parametrize(
    "commit",
    [
        lambda table: compact(table.load(), Policy(rewrite_all=True)),
        lambda table: table.maintain(rewrite_manifests=True),
    ],
    ids=["compaction", "manifests"],
)
def test_removal_just_before_the_catalog_swaps_its_pointer_takes_nothing(make, commit):
    table = make(sql=True)
    table.append()
    table.append()
    catalog, freed = table.load().catalog._catalog, []
    write = catalog._write_metadata

    def write_and_remove(*arguments, **options):
        write(*arguments, **options)
        freed.append(table.maintain(**ANY_AGE).files_freed)

    catalog._write_metadata = write_and_remove

    commit(table)

    assert freed == [0]
    table.assert_whole()


@pytest.mark.parametrize("record", ["whole", "corrupt", "gone"])
def test_old_outputs_stay_for_as_long_as_their_record(table, record):
    table.append("Oslo", "Oslo")
    before = table.on_disk()
    prepare(table.load(), Policy(rewrite_all=True))
    (output,) = (at for at in table.on_disk() - before if at.endswith(".parquet"))
    (path,) = (table.folder / "_compaction").iterdir()
    if record == "corrupt":
        path.write_text("{")
    elif record == "gone":
        path.unlink()
    table.wait(days=4)

    with table.removing(*[output] * (record == "gone")):
        table.maintain(remove_orphans=True)


def test_removal_that_is_killed_is_finished_by_the_next(table):
    table.append()
    table.wait(days=4)
    for number in range(3):
        table.stray(f"data/{number}.parquet")
    table.io.hooks.append(failing("delete", after=1, error=Killed()))

    with pytest.raises(Killed):
        table.maintain(remove_orphans=True)
    table.io.hooks.clear()

    assert table.maintain(remove_orphans=True).files_freed == 2
    table.assert_tidy()
