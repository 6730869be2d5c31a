"""The snapshot that a commit leaves: its entries, its list, its summary and its ref."""

import time

import pytest
from pyiceberg.schema import Schema
from pyiceberg.table.update import SetSnapshotRefUpdate, UpgradeFormatVersionUpdate
from pyiceberg.types import DoubleType, LongType, NestedField

from compaction_assets import CommitConflictError, CompactionError, compact
from compaction_assets_tests.iceberg.commits.race import Race
from compaction_assets_tests.kit import avro_files
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.avro_files import ADDED, DELETED, EXISTING
from compaction_assets_tests.kit.lake import local
from compaction_assets_tests.kit.manifests import added
from compaction_assets_tests.kit.rival import Rival

ALL_IDS = list(range(12))


def stored_by_us(race):
    head = race.rival.head
    rows = [row for row in race.rival.manifests() if row["added_snapshot_id"] == head.snapshot_id]
    entries = (entry for row in rows for entry in avro_files.read(row["manifest_path"]))
    return {entry["data_file"]["file_path"]: entry for entry in entries}


def numbers(entry):
    return entry["snapshot_id"], entry["sequence_number"], entry["file_sequence_number"]


def test_outputs_carry_the_bases_number_and_other_entries_keep_theirs(race):
    before = {file.location: numbers(vars(file)) for file in race.rival.live()}
    race.prepare()
    race.overtake(race.append, race.append)

    ours = race.staged.commit().snapshot_id

    expected = {race.outputs[0]: (ADDED, ours, 4, None)}
    for path in (file.location for file in race.inputs):
        expected[path] = (DELETED, ours, *before[path][1:])
    for path in (file.location for file in race.bystanders[:2]):
        expected[path] = (EXISTING, *before[path])
    assert {p: (e["status"], *numbers(e)) for p, e in stored_by_us(race).items()} == expected
    assert race.rival.head.sequence_number == 7


def test_rewrites_from_different_bases_share_a_snapshot_and_keep_their_own_numbers(race):
    race.prepare()
    race.rival.add(race.files.equality_deletes("Oslo", [0]))
    race.prepare(where="city = 'Rome'")
    race.rival.add(race.files.equality_deletes("Rome", [2]))

    assert len(race.commit_elsewhere().snapshot_ids) == 1

    outputs = [e for e in race.rival.live() if e.content == 0]
    by_city = {e.partition[0]: e.sequence_number for e in outputs}
    assert by_city == {"Oslo": 4, "Rome": 5}
    assert race.ids() == [1, *range(3, 12)]
    reader.check_list_rows(race.rival.head)


def test_older_deleted_entries_are_left_out(race):
    gone = race.bystanders[0].location
    race.rival.replace({gone}, operation="delete")

    race.prepare().commit()

    assert gone not in stored_by_us(race)
    assert race.ids() == [0, 1, *range(4, 12)]


@pytest.mark.parametrize("codec", ["null", "bzip2"])
def test_survivors_keep_fields_that_we_do_not_know(race, codec):
    rival = race.rival
    survivor = race.files.data("Rome").as_new(a_field_of_the_future="kept")
    rival.add(race.files.data("Oslo"), survivor, avro_options={"codec": codec})

    race.prepare().commit()

    assert stored_by_us(race)[survivor.location]["data_file"].items() >= survivor.data_file.items()


@pytest.mark.parametrize("version", [1, 2])
def test_summary_and_headers_hold_what_java_expects(lake, version):
    table = lake.fragmented(["Oslo", "Rome"], properties={"format-version": str(version)})
    lake.append_events(table, ["Wien"])
    before = {file.file_path: file.file_size_in_bytes for file in lake.files(table)}

    compact(table)

    after = {file.file_path: file.file_size_in_bytes for file in lake.files(table)}
    head = lake.load(table).current_snapshot()
    expected = {
        "added-data-files": 2,
        "deleted-data-files": 10,
        "added-records": 30,
        "deleted-records": 30,
        "added-files-size": sum(after[path] for path in after.keys() - before),
        "removed-files-size": sum(before[path] for path in before.keys() - after),
        "changed-partition-count": 2,
        "manifests-created": 2,
        "manifests-kept": 1,
        "manifests-replaced": 1,
        "total-records": 33,
        "total-data-files": 3,
        "total-files-size": sum(after.values()),
        "total-delete-files": 0,
    }
    assert head.summary.operation.value == "replace"
    assert {key: head.summary[key] for key in expected} == {k: str(v) for k, v in expected.items()}
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == list(range(33))
    header = avro_files.header(avro_files.read(head.manifest_list)[0]["manifest_path"])
    assert header.keys() >= {"schema", "schema-id", "partition-spec", "partition-spec-id"}
    assert header["format-version"] == str(version)


def test_totals_that_the_parent_lacks_are_left_out(race):
    race.prepare().commit()

    assert not [k for k in race.rival.head.summary.additional_properties if k.startswith("total")]


def test_timestamp_is_never_behind_a_writer_with_a_fast_clock(race):
    ahead = int(time.time() * 1000) + 3_600_000
    race.prepare()
    race.rival.edit_metadata(lambda json: json.update({"last-updated-ms": ahead}))

    race.staged.commit()

    assert race.rival.head.timestamp_ms >= ahead


def test_old_metadata_files_are_deleted_if_the_table_asks(lake):
    properties = {
        "write.metadata.delete-after-commit.enabled": "true",
        "write.metadata.previous-versions-max": "1",
    }
    table = lake.fragmented(properties=properties)

    compact(table)

    logged = {table.metadata_location, table.metadata.metadata_log[0].metadata_file}
    assert {path for path in lake.on_disk() if path.endswith(".metadata.json")} == logged


def test_manifests_go_where_write_metadata_path_says(lake):
    folder = f"file://{lake.warehouse}/elsewhere"
    race = Race(lake, properties={"write.metadata.path": folder})

    race.prepare().commit()

    written = race.manifests("create") + race.lists("create")
    assert {path.rpartition("/")[0] for path in written} == {folder}


@pytest.fixture
def audit(race):
    """A rival on a branch that starts at main's head."""
    retention = {"max_ref_age_ms": 10**9, "max_snapshot_age_ms": 10**8, "min_snapshots_to_keep": 7}
    start = race.rival.head.snapshot_id
    race.rival.change(
        SetSnapshotRefUpdate(ref_name="audit", type="branch", snapshot_id=start, **retention)
    )
    return Rival(race.lake.catalog, race.table.name(), "audit", summaries=True)


def test_branch_keeps_its_retention_and_other_refs_keep_their_files(race, audit):
    before = dict(audit.table.metadata.refs)

    report = race.prepare(branch="audit").commit()

    moved = before["audit"].model_copy(update={"snapshot_id": report.snapshot_id})
    assert audit.table.metadata.refs == before | {"audit": moved}
    assert reader.ids(audit.head) == race.ids() == ALL_IDS


def test_commit_to_another_branch_costs_a_retry_under_a_new_sequence_number(race, audit):
    race.prepare(branch="audit")
    race.overtake(lambda: race.rival.replace({race.inputs[0].location}, operation="delete"))

    report = race.staged.commit()

    assert (report.commit.attempts, report.commit.left_fast_path) == (2, ())
    assert audit.head.sequence_number == 6
    assert (reader.ids(audit.head), race.ids()) == (ALL_IDS, ALL_IDS[2:])
    reader.check_list_rows(audit.head)
    assert race.orphans() == set()


def test_fast_forward_that_brings_an_older_equality_delete_conflicts(race, audit):
    audit.add(race.files.equality_deletes("Oslo", [0]))
    race.append()
    race.prepare()
    race.rival.commit_list([audit.manifests()[0], *race.rival.manifests()])

    with pytest.raises(CommitConflictError, match="would miss the rewritten rows"):
        race.staged.commit()

    assert 0 not in race.ids()


@pytest.mark.parametrize("tagged", [False, True], ids=["dropped", "made_a_tag"])
def test_branch_that_is_gone_is_not_brought_back(race, audit, tagged):
    def remove():
        audit.table.manage_snapshots().remove_branch("audit").commit()
        if tagged:
            older = race.rival.head.parent_snapshot_id
            audit.table.manage_snapshots().create_tag(older, "audit").commit()

    race.prepare(branch="audit")
    race.overtake(remove)

    with pytest.raises(CommitConflictError, match="branch 'audit' was dropped"):
        race.staged.commit()

    assert len(audit.table.snapshots()) == 4


def test_version_1_rows_without_counts_or_a_snapshot_id_are_filled_in_for_version_2(lake):
    race = Race(lake, version=1)
    rows = race.rival.manifests()
    race.rival.commit_list(
        [r | dict.fromkeys([*avro_files.COUNTS, "added_snapshot_id"]) for r in rows]
    )
    race.rival.change(UpgradeFormatVersionUpdate(format_version=2))

    race.prepare().commit()

    assert race.rival.manifests()[-1].items() >= rows[0].items()
    assert race.ids() == ALL_IDS


@pytest.mark.parametrize("counted", [True, False], ids=["counted", "uncounted"])
def test_manifest_cut_between_blocks_is_refused_rather_than_copied_short(lake, counted):
    race = Race(lake, version=1)
    rival = race.rival
    files = [added(race.files.data(city)) for city in ("Oslo", "Rome")]
    uncounted = {} if counted else dict.fromkeys(avro_files.COUNTS)
    rival.add_manifest(files, avro_options={"sync_interval": 1}, **uncounted)
    race.prepare()
    path = local(rival.manifests()[0]["manifest_path"])
    data = path.read_bytes()
    path.write_bytes(data[: data.rindex(data[-16:], 0, -16) + 16])

    with lake.unchanged(race.table), pytest.raises(CompactionError, match=path.name):
        race.staged.commit()


@pytest.mark.parametrize("damage", [b"", b"not Avro", None], ids=["empty", "garbled", "missing"])
def test_unreadable_new_manifest_is_named_and_nothing_is_committed(race, lake, damage):
    race.prepare()
    race.append()
    path = local(race.rival.manifests()[0]["manifest_path"])
    path.unlink() if damage is None else path.write_bytes(damage)

    with lake.unchanged(race.table), pytest.raises(CompactionError, match=path.name):
        race.staged.commit()


def test_partitions_of_zero_and_minus_zero_in_one_manifest_stay_apart(lake):
    schema = Schema(NestedField(1, "id", LongType()), NestedField(2, "level", DoubleType()))
    table = lake.create(schema, partition_by=["level"])
    rows = [{"id": number, "level": level} for number, level in enumerate([0.0, -0.0] * 5)]
    lake.commit(table, [lake.write(table, [row], (row["level"],)) for row in rows])

    compact(table)

    assert sorted(str(file.partition[0]) for file in lake.files(table)) == ["-0.0", "0.0"]
    assert lake.ids(table) == list(range(10))
