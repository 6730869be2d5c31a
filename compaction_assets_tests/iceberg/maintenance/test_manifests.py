"""A manifest rewrite changes where entries lie, and nothing else."""

import math
import uuid
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import pytest
from pyiceberg.exceptions import CommitFailedException, ForbiddenError
from pyiceberg.schema import Schema
from pyiceberg.types import DoubleType, LongType, NestedField, StringType

from compaction_assets import CommitOutcomeUnknownError, CompactionError, Policy, compact, maintain
from compaction_assets_tests.iceberg.maintenance.tables import CITY, ID
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.event_files import EventFiles
from compaction_assets_tests.kit.faults import failing, once, raising
from compaction_assets_tests.kit.rival import Rival


def entries(snapshot) -> list:
    """With all that they inherit, and without null fields, which a version may lack."""

    def plain(file):
        fields = file.data_file | {"content": file.content, "first_row_id": None}
        fields = {name: value for name, value in fields.items() if value is not None}
        fields.pop("block_size_in_bytes", None)
        return replace(file, manifest="", data_file=fields)

    files = map(plain, reader.live_files(snapshot))
    return sorted(files, key=lambda file: (file.location, file.referenced or ""))


def assert_same_entries(table) -> None:
    metadata = table.metadata
    for ours in (s for s in metadata.snapshots if s.summary["manifests-replaced"]):
        if not ours.summary["compaction-assets.rewrites"]:
            assert entries(ours) == entries(metadata.snapshot_by_id(ours.parent_snapshot_id))
    table.assert_whole()


def fill(table, commits=3) -> None:
    for _ in range(commits):
        table.append("Rome", "Oslo")


@pytest.mark.parametrize("sql", [False, True], ids=["server", "sql"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_entries_keep_their_numbers_and_fields_and_a_second_run_is_idle(make, version, sql):
    table = make(version=version, sql=sql)
    fill(table)
    table.rival.delete(lambda row: row[ID] == 0)
    if version > 1:
        table.rival.delete_by_position(lambda row: row[ID] in (4, 6), file_scoped=True)
        oslo = next(f for f in reader.live_files(table.rival.head) if f.partition == ("Oslo",))
        table.rival.delete_by_equality({ID: 2}, [{ID: 2, CITY: "Oslo"}], beside=oslo)
    parent = table.rival.head

    with table.removing():
        dry = table.maintain(rewrite_manifests=True, dry_run=True).manifests
    merged = table.maintain(rewrite_manifests=True).manifests

    head = table.rival.head
    counts = len(reader.manifests(parent)), min(version, 2)
    assert (dry.before, dry.after) == (merged.before, merged.after) == counts
    assert (head.snapshot_id, head.summary.operation.value) == (merged.snapshot_id, "replace")
    assert len(reader.manifests(head)) == merged.after
    assert entries(head) == entries(parent)
    reader.check_list_rows(head)
    table.assert_tidy()
    with table.removing():
        assert table.maintain(rewrite_manifests=True).manifests.snapshot_id is None


@pytest.mark.parametrize(("old", "new"), [(1, 2), (2, 3), (1, 3)])
def test_manifests_from_before_an_upgrade_keep_their_entries(make, old, new):
    table = make(version=old)
    fill(table, 2)
    table.upgrade(new)
    fill(table, 2)

    assert table.maintain(rewrite_manifests=True).manifests.after <= 2

    assert_same_entries(table)
    with table.removing():
        table.maintain(rewrite_manifests=True)


def test_rewrite_as_the_first_commit_of_version_3_gives_each_row_its_own_id(table):
    fill(table)
    table.upgrade(3)

    table.maintain(rewrite_manifests=True)

    assert sorted(row[reader.ROW_ID] for row in reader.rows(table.rival.head)) == list(range(12))
    assert table.metadata.next_row_id == 12


def test_each_spec_keeps_manifests_of_its_own(table):
    fill(table, 2)
    unpartitioned = {"spec-id": 1, "fields": []}
    table.edit(lambda document: document["partition-specs"].append(unpartitioned))
    table.edit(lambda document: document.update({"default-spec-id": 1}))
    fill(table, 2)

    assert table.maintain(rewrite_manifests=True).manifests.after == 2
    assert_same_entries(table)


@pytest.mark.parametrize("target", [1_000, 20_000])
def test_manifests_near_the_target_are_clustered_and_then_left_alone(table, target):
    writer = Rival(table.catalog, table.name, summaries=True)
    cities = [f"c{n:02}" for n in range(40)]
    model = EventFiles(writer).data("any").as_new(a_field_of_the_future="kept")
    for start in range(0, 40, 2):
        files = (
            model.as_new(file_path=f"{table.location}/{uuid.uuid4()}", partition={"city": c})
            for c in (cities * 4)[start : start + 100]
        )
        writer.add(*files)
    table.configure({"commit.manifest.target-size-bytes": str(target)})
    parent = table.rival.head

    merged = table.maintain(rewrite_manifests=True).manifests

    assert entries(table.rival.head) == entries(parent)
    rows = reader.manifests(table.rival.head)
    if target > 1_000:
        assert 1 < merged.after < merged.before
        # Only the last is short, and none is over by more than one compressed Avro block.
        sizes = sorted(row["manifest_length"] for row in rows)
        assert target <= sizes[1] <= sizes[-1] < 2 * target
        ranges = sorted(
            (bounds["lower_bound"], bounds["upper_bound"])
            for row in rows
            for bounds in row["partitions"]
        )
        assert all(left[1] <= right[0] for left, right in pairwise(ranges))
    with table.removing():
        table.maintain(rewrite_manifests=True)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_retry_after_appends_neither_reads_nor_writes_a_manifest_again(make, version):
    table = make(version=version)
    fill(table)
    sources = [row["manifest_path"] for row in reader.manifests(table.rival.head)]
    table.client.before = lambda attempt: attempt > 2 or table.append()

    merged = table.maintain(rewrite_manifests=True).manifests

    assert (table.client.attempts, merged.after) == (3, 3)
    assert sum("/snap-" not in location for location in table.io.creates) == 1
    assert [table.io.opens[source] for source in sources] == [1, 1, 1]
    assert table.ids() == list(range(16))
    table.assert_tidy()
    assert_same_entries(table)


CHANGES = {
    "delete": lambda table: table.rival.delete(lambda row: row[ID] < 3),
    "position delete": lambda table: table.rival.delete_by_position(lambda row: row[ID] == 1),
    "merge": lambda table: table.rival.rewrite_manifests(),
    "our merge": lambda table: table.maintain(rewrite_manifests=True),
    "compaction": lambda table: compact(table.load(), Policy(rewrite_all=True)),
    "rollback": lambda table: table.rival.point_at(table.snapshot_ids()[1]),
    "other branch": lambda table: table.append(branch="side"),
    "upgrade": lambda table: (table.upgrade(3), table.append()),
}


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("change", CHANGES)
def test_change_just_before_the_commit_is_not_undone(make, change, version):
    table = make(version=version)
    fill(table)
    expected = []

    def overtake():
        (CHANGES[change] if (change, version) != ("upgrade", 3) else fill)(table)
        expected.extend(table.ids())

    table.client.before = once(overtake)

    table.maintain(rewrite_manifests=True)

    assert table.ids() == expected
    assert_same_entries(table)


@pytest.mark.parametrize("error", [ConnectionError("reset"), CommitFailedException("resent")])
def test_rewrite_whose_answer_is_lost_lands_once(table, error):
    fill(table)
    table.client.after = raising(error)

    merged = table.maintain(rewrite_manifests=True).manifests

    assert table.snapshot_ids()[3:] == [merged.snapshot_id]
    assert_same_entries(table)


@pytest.mark.parametrize("error", [ConnectionError("reset"), CommitFailedException("resent")])
def test_manifests_stay_if_the_answer_is_lost_and_their_snapshot_expires(table, error):
    fill(table)

    def overtake():
        table.append()
        table.rival.expire(table.snapshot_ids()[:-1])
        raise error

    table.client.after = once(overtake)

    with suppress(CommitOutcomeUnknownError):
        table.maintain(rewrite_manifests=True)

    table.assert_whole()
    assert table.ids() == list(range(14))


@pytest.mark.parametrize("fault", ["refused", "manifest", "list"])
def test_failed_rewrite_leaves_nothing(table, fault):
    fill(table)
    if fault == "refused":
        table.client.before = raising(ForbiddenError("read only"))
    else:
        table.io.hooks.append(failing("write", after=fault == "list"))

    with table.removing(), pytest.raises(CompactionError):
        table.maintain(rewrite_manifests=True)


def test_only_the_policys_branch_moves_and_it_keeps_its_retention(table):
    fill(table)
    main = table.rival.head.snapshot_id
    table.point("side", main, "branch", min_snapshots_to_keep=7)
    table.point("release", main)

    merged = table.maintain({"branch": "side"}, rewrite_manifests=True).manifests

    refs = table.metadata.refs
    assert (refs["side"].snapshot_id, refs["side"].min_snapshots_to_keep) == (merged.snapshot_id, 7)
    assert refs["main"].snapshot_id == main
    with table.removing(), pytest.raises(CompactionError, match="no branch 'release'"):
        table.maintain({"branch": "release"}, rewrite_manifests=True)


@pytest.mark.parametrize(
    ("kind", "values", "where"),
    [
        (DoubleType(), [math.nan, -0.0, 0.0, 1.5, None], "key IS NAN OR key > 1"),
        (LongType(), [2**40, -1, 0, None, 7], "key = -1 OR key IS NULL"),
        (StringType(), ["\U0001f600", "\uffff", "", None, "a"], "key > 'b'"),
    ],
    ids=["double", "long", "string"],
)
def test_filtered_scan_plans_the_same_files_afterwards(lake, kind, values, where):
    table = lake.create(Schema(NestedField(1, "key", kind)), partition_by=["key"])
    for value in values:
        lake.append(table, [{"key": [value]}], partition=(value,))

    def planned():
        return sorted(task.file.file_path for task in lake.load(table).scan(where).plan_files())

    before = planned()

    assert maintain(table, rewrite_manifests=True).manifests.after == 1
    assert planned() == before
    assert len(before) == 2
