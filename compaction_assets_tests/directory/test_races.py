"""Writers and other compactors, at each moment of a compaction."""

import itertools
import multiprocessing
import os
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import CommitConflictError, compact, prepare
from compaction_assets.directory.stores import local_store
from compaction_assets_tests.directory.swap_archives import (
    Archive,
    one_batch,
    parquet_bytes,
    reused_name,
    reused_parts,
    several_batches,
)
from compaction_assets_tests.directory.swap_steps import (
    JOURNAL,
    Moment,
    before_each_step,
    exit_code,
    on,
    start,
)

# From after the plan to the last look before the commit mark.
UNCOMMITTED = [on("create", ".started.json"), on("create", ".parquet.tmp"), on("promote", JOURNAL)]


def overwrite(archive):
    archive.add("t/a.parquet", range(50, 60))
    os.utime(archive.root / "t/a.parquet", (1, 1))


def replace_keeping_size_and_time(archive):
    old, new = archive.root / "t/a.parquet", archive.root / "t/new"
    archive.add("t/new", range(50, 60))
    assert new.stat().st_size == old.stat().st_size
    os.utime(new, ns=(0, old.stat().st_mtime_ns))
    new.replace(old)


def delete(archive):
    archive.remove("t/a.parquet")


@pytest.mark.parametrize("step", UNCOMMITTED)
@pytest.mark.parametrize("change", [overwrite, replace_keeping_size_and_time, delete])
def test_rows_removed_from_an_input_during_the_run_do_not_come_back(tmp_path, change, step):
    archive = Archive(tmp_path)
    archive.add("t/a.parquet", range(40, 50))
    archive.add("t/t.parquet", range(10))
    archive.forget(range(40, 50))

    with before_each_step(Moment(0, lambda: change(archive), step)):
        try:
            (reason,) = archive.compact().conflicts.values()
        except CommitConflictError as error:
            reason = str(error)

    assert "a.parquet was changed or removed" in reason
    archive.assert_exact()


def test_input_rewritten_after_the_commit_mark_is_kept(tmp_path):
    archive = Archive(tmp_path)
    one_batch(archive)
    rewrite = Moment(0, lambda: archive.add("t/b.parquet", [99]), on("delete", "a.parquet"))

    with before_each_step(rewrite):
        report = archive.compact()

    archive.assert_exact()
    assert "b.parquet changed during a swap" in report.warnings[0]


def test_file_is_left_alone_until_its_writer_has_closed_it(tmp_path):
    archive = Archive(tmp_path)
    one_batch(archive)
    rows = pq.read_table(pa.BufferReader(parquet_bytes((99,))))
    with pq.ParquetWriter(tmp_path / "t/open.parquet", rows.schema) as writer:
        writer.write_table(rows)
        report = archive.compact()
    archive.expected[99, 0] = 1

    assert "open.parquet was skipped" in report.warnings[0]
    assert archive.names() == ["t/open.parquet", "t/t.parquet"]
    archive.assert_exact()


@pytest.mark.parametrize(
    ("shape", "name"), [(one_batch, "t/t.parquet"), (several_batches, "t/t_pt002.parquet")]
)
@pytest.mark.parametrize("step", [*UNCOMMITTED[1:], "promote"])
def test_new_file_under_an_outputs_name_is_untouched(tmp_path, shape, name, step):
    archive = Archive(tmp_path)
    outputs = shape(archive)
    step = on(step, name[2:]) if step == "promote" else step

    with before_each_step(Moment(0, lambda: archive.add(name, [99]), step)):
        archive.compact()

    archive.assert_exact()
    assert archive.contents()[name] == parquet_bytes((99,))
    assert len(archive.names()) == len(outputs) + 1


@pytest.mark.parametrize("rival_folder", ["", "t"])
def test_second_compactor_at_each_step_of_the_first_doubles_no_row(
    tmp_path, monkeypatch, rival_folder
):
    # Each opens the lock file anew, so the two exclude each other within one process too.
    monkeypatch.setattr(local_store, "LOCK_WAIT_SECONDS", 0)
    for number in itertools.count():
        archive = Archive(tmp_path / str(number))
        reused_name(archive)

        def rival(archive=archive):
            archive.add("t/late.parquet", [99])
            with suppress(local_store.BusyError):
                compact(archive.root / rival_folder, archive.policy())
            archive.assert_none_missing()

        moment = Moment(number, rival, lambda verb, name: verb != "write")
        with before_each_step(moment), suppress(CommitConflictError):
            archive.compact()
        if not moment.step:
            break
        assert archive.rows() == archive.expected
        archive.compact()
        archive.assert_exact()
    assert number > 15


def test_processes_that_start_together_double_no_row(tmp_path):
    archive = Archive(tmp_path)
    outputs = reused_parts(archive)
    # All have planned and rewritten the same inputs before any swaps.
    all_rewritten = multiprocessing.get_context("fork").Barrier(3, timeout=30)

    def work(folder):
        with suppress(CommitConflictError):
            compact(folder, archive.policy())

    processes = [
        start(lambda at=at: work(at), Moment(0, all_rewritten.wait, on("create", ".staged.json")))
        for at in (tmp_path, tmp_path, tmp_path / "t")
    ]

    assert [exit_code(process) for process in processes] == [0, 0, 0]
    archive.assert_exact()
    assert archive.names() == outputs


def test_committing_twice_is_committing_once_and_a_late_discard_deletes_nothing(tmp_path):
    archive = Archive(tmp_path)
    outputs = several_batches(archive)
    staged = prepare(archive.root, archive.policy())
    archive.compact()

    staged.discard()
    assert staged.commit().work.files_removed == 4

    archive.assert_exact()
    assert archive.names() == outputs


def test_discarded_rewrite_leaves_the_folder_as_it_was_and_cannot_be_committed(tmp_path):
    archive = Archive(tmp_path)
    several_batches(archive)
    before = archive.contents()
    staged = prepare(archive.root, archive.policy())

    staged.discard()

    assert "discarded" in staged.commit().conflicts["t"]
    assert archive.contents() == before
