import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from compaction_assets import CommitConflictError, Policy, compact, plan, prepare
from compaction_assets.staging import owner
from compaction_assets_tests.kit.faults import FaultyFileIO, once
from compaction_assets_tests.kit.lake import Lake, local
from compaction_assets_tests.pipeline.staging import (
    assert_tidy,
    compactions,
    fragmented,
    outputs,
    rival,
    staging_files,
)
from compaction_assets_tests.stateful.processes import Killed


@pytest.mark.parametrize(
    ("verb", "part", "was_staged"),
    [
        ("close", "city=Rome", False),
        ("write", ".staged.json", False),
        ("send", "", True),
        ("answer", "", True),
    ],
    ids=["rewriting", "staging", "committing", "committed"],
)
@pytest.mark.slow
def test_run_after_sigkill_commits_what_was_staged_and_sweeps_the_rest(
    lake, tmp_path, verb, part, was_staged
):
    table = fragmented(lake, ["Oslo", "Rome"])
    command = [sys.executable, "-m", f"{__package__}.doomed_run", tmp_path, verb, part]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -signal.SIGKILL
    left_behind = outputs(lake)

    report = compact(table)

    assert len(left_behind) == 2
    assert outputs(lake) & left_behind == (left_behind if was_staged else set())
    assert [report.snapshot_id] == compactions(lake, table)
    assert (report.files_before, report.files_after) == (10, 2)
    assert lake.ids(table) == list(range(10))
    assert_tidy(lake, table)


def dying_at(fatal: int):
    """A hook that fails the n-th change to storage and every later request, as death would."""
    changes, dead = count(), []

    def hook(verb: str, location: str) -> None:
        is_change = verb in ("create", "delete") or (verb == "write" and ".json" in location)
        if dead or (is_change and next(changes) == fatal):
            dead.append(True)
            raise Killed

    return hook


@pytest.mark.parametrize("ending", ["commit", "discard"])
def test_death_at_each_change_to_storage_is_recovered_from(
    tmp_path, monkeypatch, skip_hours, ending
):
    monkeypatch.setattr(owner, "is_dead", lambda _: True)
    for fatal in count():
        (tmp_path / str(fatal)).mkdir()
        lake = Lake(tmp_path / str(fatal))
        table = fragmented(lake)
        FaultyFileIO.on(table, dying_at(fatal))
        with suppress(Killed):
            getattr(prepare(table), ending)()
            break
        # A discard that had begun is finished; otherwise a whole record is worth committing.
        whole = any(file.stat().st_size for file in staging_files(table, "*.staged.json"))
        reusable = outputs(lake) if whole and not staging_files(table, "*.tombstone.*") else set()

        compact(lake.load(table))

        assert reusable <= set(lake.locations(table))
        assert len(compactions(lake, table)) == 1
        assert lake.ids(table) == list(range(5))
        if any(file.stat().st_size == 0 for file in staging_files(table, "*.started.json")):
            skip_hours(13)
            compact(lake.load(table))
        assert_tidy(lake, table)
        lake.catalog.close()
    assert fatal > 10


def test_sweep_leaves_a_live_rewrite_alone(lake):
    table = fragmented(lake)
    idle = Policy(min_input_files=100)
    FaultyFileIO.on(table, once(lambda: compact(lake.load(table), idle), "create", ".staged.json"))

    assert compact(table).work.files_removed == 5
    assert lake.ids(table) == list(range(5))


def test_rewrite_wrongly_taken_for_dead_commits_nothing(lake, monkeypatch):
    table = fragmented(lake)
    idle = Policy(min_input_files=100)
    FaultyFileIO.on(table, once(lambda: compact(lake.load(table), idle), "create", ".staged.json"))
    monkeypatch.setattr(owner, "is_dead", lambda _: True)

    with lake.unchanged(table), pytest.raises(CommitConflictError, match="is gone"):
        compact(table)


def test_record_over_twelve_hours_old_holds_no_files_and_is_not_committed(lake, skip_hours):
    table = fragmented(lake)
    with lake.unchanged(table):
        staged = prepare(table)
        skip_hours(11.9)
        assert plan(table).groups == []
        skip_hours(0.2)
        assert len(plan(table).groups) == 1

        with pytest.raises(CommitConflictError, match="over 12 hours old"):
            staged.commit()


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"PAR1")])
def test_record_whose_output_is_gone_or_cut_off_is_done_again(lake, damage):
    table = fragmented(lake, ["Oslo", "Rome"])
    prepare(table)
    first = outputs(lake)
    damage(local(min(first)))

    report = compact(table)

    assert (report.conflicts, report.files_after) == ({}, 2)
    assert outputs(lake).isdisjoint(first)
    assert lake.ids(table) == list(range(10))
    assert_tidy(lake, table)


def test_record_that_conflicts_by_the_next_run_is_done_again(lake):
    table = fragmented(lake)
    prepare(table)
    rival(lake, table).delete(lambda row: row[1] == 0, [{1: 5, 2: "Oslo"}])

    report = compact(table, Policy(min_input_files=2))

    assert (report.conflicts, report.files_after) == ({}, 1)
    assert lake.ids(table) == [1, 2, 3, 4, 5]
    assert_tidy(lake, table)


def test_record_of_a_dropped_table_is_not_committed_to_its_namesake(lake):
    staged = prepare(fragmented(lake))
    lake.catalog.drop_table("db.events")
    table = fragmented(lake)

    compact(table)
    with pytest.raises(CommitConflictError, match="dropped or replaced"):
        staged.commit()

    assert lake.ids(table) == [5, 6, 7, 8, 9]


def test_record_of_another_branch_is_left_for_that_branch(lake):
    table = fragmented(lake)
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "audit").commit()
    prepare(table, Policy(branch="audit"))
    staged = outputs(lake)

    compact(table)
    compact(table, Policy(branch="audit"))

    assert set(lake.locations(table, "audit")) == staged
    assert staged.isdisjoint(lake.locations(table))
