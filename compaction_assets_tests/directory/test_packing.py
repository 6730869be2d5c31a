import os
import random
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import Directory, Policy, compact, plan, prepare
from compaction_assets.directory.stores.local_store import LocalStore

CAPPED = Policy(max_group_size="100KB")


def planned_batches(archive, policy=CAPPED):
    groups = plan(archive.path, policy).groups
    return [[os.path.basename(file).split(".")[0] for file in group.locations] for group in groups]


def assert_idle(archive, policy):
    before = archive.state()
    assert compact(archive.path, policy).work.groups == 0
    assert archive.state() == before


def test_parts_are_packed_again_with_new_files_and_then_settle(archive):
    archive.add_many(14, kb=10)

    compact(archive.path, CAPPED)

    assert archive.names() == ["events_pt001.parquet", "events_pt002.parquet"]
    assert_idle(archive, CAPPED)

    archive.add_many(3, kb=10)
    full = archive.state()[archive.path / "events_pt001.parquet"]
    report = compact(archive.path, CAPPED)

    assert (report.files_before, report.files_after) == (5, 2)
    assert archive.names() == ["events_pt001.parquet", "events_pt002.parquet"]
    assert archive.state()[archive.path / "events_pt001.parquet"] == full
    assert archive.ids() == archive.written
    assert_idle(archive, CAPPED)


def test_smallest_files_are_packed_first(archive):
    for name, kb in {"a": 45, "b": 10, "c": 50, "d": 20, "e": 30}.items():
        archive.add(f"{name}.parquet", kb=kb)

    assert planned_batches(archive) == [["b", "d", "e"], ["a", "c"]]


def test_cap_is_on_bytes_and_may_be_reached_exactly(archive):
    archive.add_many(4, kb=1)
    total = sum(file.stat().st_size for file in archive.path.iterdir())

    assert [*map(len, planned_batches(archive, Policy(max_group_size=total)))] == [4]
    assert [*map(len, planned_batches(archive, Policy(max_group_size=total - 1)))] == [3, 1]


def test_count_of_files_never_ends_a_batch(archive):
    archive.add_many(300)

    compact(archive.path)

    assert archive.names() == ["events.parquet"]
    assert archive.ids_in("events.parquet") == archive.written


def test_cap_is_200_mb_unless_set(archive):
    archive.add_many(2)

    assert plan(archive.path).target_file_bytes == 200_000_000


def test_file_over_the_cap_stands_alone_and_is_not_rewritten(archive):
    archive.add("big.parquet", kb=150)
    archive.add_many(3)
    big = archive.state()[archive.path / "big.parquet"]

    compact(archive.path, CAPPED)

    assert archive.names() == ["big.parquet", "events_pt001.parquet"]
    assert archive.state()[archive.path / "big.parquet"] == big
    assert archive.ids() == archive.written
    assert_idle(archive, CAPPED)


def test_no_batch_carries_a_column_of_the_next(archive):
    for kb, column in enumerate("abcd"):
        archive.add(f"{column}.parquet", kb=kb, **{column: 1})
    policy = Policy(max_columns=4)

    compact(archive.path, policy)

    columns = [pq.read_schema(archive.path / name).names for name in archive.names()]
    assert columns == [["id", "padding", "a", "b"], ["id", "padding", "c", "d"]]
    assert archive.ids() == archive.written
    assert_idle(archive, policy)


def test_target_below_the_cap_cuts_a_batch_into_parts(archive):
    archive.add_many(8, kb=100)
    policy = Policy(target_file_size="250KB", max_group_size="1MB")

    compact(archive.path, policy)

    assert 3 <= len(archive.names()) <= 4
    assert all(name.startswith("events_pt00") for name in archive.names())
    assert archive.ids() == archive.written
    assert_idle(archive, policy)


@pytest.mark.parametrize("seed", range(6))
def test_any_history_keeps_the_rows_and_settles_after_each_run(archive, seed):
    chance = random.Random(seed)
    for _ in range(4):
        for _ in range(chance.randint(1, 7)):
            archive.add_many(1, chance.choice("ab"), kb=chance.choice([0, 5, 30, 45, 70, 120]))
        policy = Policy(max_group_size=chance.choice(["50KB", "100KB", "1MB"]))

        compact(archive.path, policy)

        assert archive.ids() == archive.written
        assert_idle(archive, policy)


@pytest.mark.parametrize(
    ("sizes", "options", "reason"),
    [
        ([0], {}, "only 1 file"),
        (
            [60, 60],
            {"max_group_size": "100KB"},
            "no two of its files fit in max_group_size, which is 97.7 KiB",
        ),
        ([0, 0], {"max_columns": 1}, "merging its files would give more columns than max_columns"),
        ([0, 0], {"min_input_files": 3}, "only 2 files to merge; min_input_files is 3"),
        ([0, 0], {"quiet_period": "1h"}, "written to within quiet_period"),
    ],
)
def test_group_that_is_left_alone_says_why(archive, sizes, options, reason):
    for kb in sizes:
        archive.add_many(1, kb=kb)

    assert [part.reason for part in plan(archive.path, Policy(**options)).partitions] == [reason]
    assert_idle(archive, Policy(**options))


def test_quiet_period_holds_back_only_the_group_that_was_written_to(archive):
    archive.add_many(2, "old")
    archive.add_many(2, "new")
    for file in (archive.path / "old").iterdir():
        os.utime(file, (time.time() - 7200,) * 2)

    compact(archive.path, Policy(quiet_period="1h"))

    assert archive.names() == ["new/in-002.parquet", "new/in-003.parquet", "old/old.parquet"]


def test_rewrite_all_takes_a_lone_file(archive):
    archive.add_many(1)

    compact(archive.path, Policy(rewrite_all=True))

    assert archive.names() == ["events.parquet"]
    assert archive.ids() == archive.written


def test_folder_without_parquet_files_is_not_written_to(archive):
    (archive.path / "notes.txt").write_text("keep")

    assert_idle(archive, Policy())


def test_plan_writes_nothing(archive):
    archive.add_many(3)
    before = archive.state()

    assert len(plan(archive.path).groups) == 1
    assert archive.state() == before


def test_prepared_files_are_hidden_until_the_commit(archive):
    archive.add_many(3)
    originals = archive.names()

    staged = prepare(Directory(archive.path))

    (output,) = (name for name in archive.names() if name.startswith("."))
    assert output.endswith(".tmp")
    assert set(originals) < set(archive.names())
    assert sorted(pq.read_table(archive.path)["id"].to_pylist()) == archive.written
    assert archive.ids() == archive.written
    assert staged.commit().files_after == 1
    assert archive.names() == ["events.parquet"]


def test_discard_leaves_only_the_originals(archive):
    archive.add_many(3)
    originals = archive.names()

    prepare(str(archive.path)).discard()

    assert archive.names() == originals


def test_folder_is_not_listed_again_for_each_of_its_partitions(tmp_path, monkeypatch):
    for number in range(60):
        pq.write_table(pa.table({"id": [number]}), tmp_path / f"s{number // 2}_{number}.parquet")
    listed, list_folder = [], LocalStore.list_folder
    monkeypatch.setattr(
        LocalStore, "list_folder", lambda store, at: listed.append(at) or list_folder(store, at)
    )

    assert compact(tmp_path, Policy(name_pattern=r"(s\d+)_\d+\.parquet")).files_after == 30

    assert listed.count(str(tmp_path)) < 10
