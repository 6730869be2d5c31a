"""What the first release left in users' storage opens whole, and what it settled stays so."""

import json
import shutil
import time
from contextlib import ExitStack, closing

import pyarrow.parquet as pq
import pytest
import yaml
from pyiceberg import transforms
from pyiceberg.table.sorting import NullOrder, SortDirection, SortField

from compaction_assets import Policy, compact, plan
from compaction_assets_tests.kit import reference_reader
from compaction_assets_tests.kit.lake import Lake
from compaction_assets_tests.kit.rival import Rival
from compaction_assets_tests.released import stored, written
from compaction_assets_tests.released.pins import lost, pinned


@pytest.fixture
def soon_after(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: stored.WRITTEN_AT + 60)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "logs"


@pytest.fixture
def open_table(root, soon_after):
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(
            stored.lake_at(shutil.copytree(stored.TABLES / name, root))
        )


def rows_of(table):
    return [(row[1], row[2]) for row in reference_reader.rows(table.current_snapshot())]


def data_files(table):
    files = reference_reader.live_files(table.current_snapshot())
    return [file for file in files if file.content == reference_reader.DATA]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("first", [(0, "Oslo"), (1, "Oslo"), (2, "Oslo"), (3, "Oslo")]),
        ("deletes", [(0, "Rome"), (1, "Rome")]),
        ("sorted", [(3, "Oslo"), (2, "Oslo"), (1, "Rome"), (0, "Rome")]),
        ("deduplicated", [(3, "Oslo"), (1, "Rome")]),
    ],
)
def test_staged_record_of_a_table_is_committed(open_table, root, name, rows):
    table = open_table(name)
    (record,) = root.glob("_compaction/*.staged.json")
    rewrite_id = record.name.partition(".")[0]

    report = compact(table)

    assert (report.warnings, report.work.files_removed) == ((), 2)
    assert report.commit.left_fast_path == ()
    (file,) = data_files(table)
    assert rewrite_id in file.location
    bounds = {pair["key"]: pair["value"] for pair in file.data_file["upper_bounds"]}
    assert bounds[1] == max(rows)[0].to_bytes(8, "little")
    assert rows_of(table) == rows
    assert table.current_snapshot().summary["compaction-assets.rewrites"] == rewrite_id
    assert list(root.glob("_compaction/*")) == []


def test_delete_made_since_is_carried_over_to_a_staged_record(open_table, root):
    table = open_table("deletes")
    (record,) = root.glob("_compaction/*.staged.json")
    Rival(table.catalog, table.name()).delete_by_position(lambda row: row[1] == 1)

    first = table.snapshot_by_id(compact(table).snapshot_ids[0])

    assert first.summary["compaction-assets.rewrites"] == record.name.partition(".")[0]
    assert [row[1] for row in reference_reader.rows(first)] == [0]
    assert rows_of(table) == [(0, "Rome")]


def test_record_whose_commit_landed_is_not_committed_again(open_table, root):
    table = open_table("landed")
    snapshot = table.current_snapshot()

    report = compact(table)

    assert (report.warnings, report.snapshot_ids) == ((), (snapshot.snapshot_id,))
    assert table.current_snapshot() == snapshot
    assert (root / data_files(table)[0].location.removeprefix("file:///lake/")).exists()
    assert sorted(rows_of(table)) == [(0, "Rome"), (1, "Rome"), (2, "Oslo"), (3, "Oslo")]
    assert list(root.glob("_compaction/*")) == []


@pytest.mark.parametrize(
    ("name", "state", "is_finished"),
    [
        ("staged", None, True),
        ("prepared", "prepared", False),
        ("undone", "undone", False),
        ("committed", "committed", True),
        ("half_deleted", "committed", True),
    ],
)
def test_rewrite_of_a_folder_is_finished_or_undone(soon_after, root, name, state, is_finished):
    stored.unpack_folder(name, root)
    if state:
        assert json.loads((root / stored.JOURNAL).read_text())["content"]["state"] == state
    (output,) = (path.read_bytes() for path in root.glob(".*.parquet.tmp"))

    # Too few files for a new rewrite, which would hide what became of the stored one.
    assert compact(root, Policy(min_input_files=9)).warnings == ()

    files = sorted(root.glob("*.parquet"))
    if is_finished:
        assert {path.name: path.read_bytes() for path in files} == {"logs.parquet": output}
    else:
        assert [path.name for path in files] == ["a.parquet", "b.parquet"]
    assert pq.read_table(files)["id"].to_pylist() == [3, 0, 2, 1]
    assert list(root.glob(".*")) == list(root.glob("_compaction/*.staged.json")) == []


def test_settled_table_is_left_alone(open_table):
    table = open_table("settled")

    assert not plan(table, Policy(min_input_files=2, max_group_size=2000)).groups
    # So it is the fingerprint that holds it back.
    assert plan(table, Policy(min_input_files=2, max_group_size=2001)).groups


def test_settled_folder_is_left_alone(root):
    stored.unpack_folder("settled", root)

    assert not plan(root, Policy(strategy="sort", sort_by="id")).groups
    assert plan(root, Policy(strategy="sort", sort_by="id desc")).groups


def assert_same_fingerprint(kind, name, folder):
    lake, policy = Lake(folder), Policy(**written.POLICIES[kind][name])
    with closing(lake.catalog):
        compact(subject := written.small_files(kind, lake), policy)

        fingerprint = written.fingerprint_of(kind, lake, subject)
        assert [fingerprint] == pinned()["fingerprints"][f"{kind}, {name}"]
        assert not plan(subject, policy).groups


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in written.POLICIES for name in written.POLICIES[kind]]
)
def test_fingerprint_is_that_of_the_release_and_the_next_run_is_idle(kind, name, tmp_path):
    assert_same_fingerprint(kind, name, tmp_path)


@pytest.mark.parametrize("name", ["descending", "table's order", "times", "widths"])
def test_fingerprint_outlasts_a_change_in_pyicebergs_reprs(name, tmp_path, monkeypatch):
    kinds = ("Identity", "Year", "Month", "Day", "Hour", "Bucket", "Truncate")
    changed = [getattr(transforms, f"{kind}Transform") for kind in kinds]
    for each in (SortField, SortDirection, NullOrder, *changed):
        monkeypatch.setattr(each, "__repr__", lambda _: "something else")

    assert_same_fingerprint("table", name, tmp_path)


def test_records_journals_stamps_and_summaries_keep_every_key(tmp_path):
    missing = lost("stored_keys", written.stored_keys(tmp_path))

    assert not missing, yaml.dump(missing)
