"""`keep_originals` holds originals out of readers' sight, and an undo brings them back."""

import errno
import itertools
import os
import shutil
import time

import polars as pl
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import time_machine

from compaction_assets import InvalidPolicyError, Policy, compact, prepare
from compaction_assets.cli.commands import run
from compaction_assets_tests.directory.archive import Archive
from compaction_assets_tests.directory.swap_steps import JOURNAL, in_swap, killed_at, on

KEEP = Policy(keep_originals="7d")


def undo(archive, *flags) -> int:
    return run(["undo-directory", str(archive.path), *flags])


def contents(archive) -> dict[str, bytes]:
    return {name: (archive.path / name).read_bytes() for name in archive.names()}


def held(archive) -> list:
    return list(archive.path.parent.rglob("*.original"))


def test_no_reader_finds_them_and_an_undo_keeps_what_came_later(archive, capsys):
    archive.add_many(4, "day=1")
    archive.add_many(3, "day=2")
    before = contents(archive)
    compact(archive.path, KEEP)
    assert (len(archive.names()), len(held(archive))) == (2, 7)
    for source in (archive.path, f"{archive.path}/**/*"):
        assert pl.scan_parquet(source).collect().height == 14
    assert (ds.dataset(archive.path).count_rows(), archive.ids("**")) == (14, archive.written)
    archive.add("day=1/later.parquet")
    before["day=1/later.parquet"] = contents(archive)["day=1/later.parquet"]
    state = archive.state()

    assert (undo(archive, "--dry-run"), archive.state()) == (0, state)
    assert undo(archive) == 0

    assert (contents(archive), held(archive)) == (before, [])
    assert undo(archive) == 0
    lines = [line.partition(": ")[2] for line in capsys.readouterr().out.splitlines()]
    assert lines[:2] == [f"{verb} 7 files in place of 2." for verb in ("would restore", "restored")]
    assert lines[2].startswith("nothing to undo")


def twice_compacted(archive, **options) -> dict[str, bytes]:
    """The second output takes the name of the first, which is one of its inputs."""
    before = {}
    for _ in range(2):
        archive.add_many(2, kb=20)
        before |= {name: data for name, data in contents(archive).items() if name.startswith("in-")}
        compact(archive.path, Policy(keep_originals="7d", **options))
    return before


@pytest.mark.parametrize("options", [{}, {"target_file_size": 25_000, "max_group_size": 10**6}])
@pytest.mark.slow
def test_a_kill_at_any_step_of_an_undo_misses_no_row_and_another_ends_it(tmp_path, options):
    before = twice_compacted(start := Archive(tmp_path / "start" / "events"), **options)

    for number in itertools.count():
        # A copy has other inodes, as a folder that was restored from a backup does.
        shutil.copytree(start.path.parent, tmp_path / str(number))
        archive = Archive(tmp_path / str(number) / "events")
        if not killed_at(number, lambda: undo(archive)):  # noqa: B023
            break
        assert set(archive.ids()) == set(start.written)
        assert undo(archive) == 0
        assert {n: d for n, d in contents(archive).items() if "compaction" not in n} == before
        assert JOURNAL not in archive.names()

    assert number > 30


def test_a_compaction_ends_an_undo_that_was_cut_short(tmp_path):
    twice_compacted(start := Archive(tmp_path / "start" / "events"))

    for number in itertools.count(0, 3):
        shutil.copytree(start.path.parent, tmp_path / str(number))
        archive = Archive(tmp_path / str(number) / "events")
        if not killed_at(number, lambda: undo(archive)):  # noqa: B023
            break
        compact(archive.path, KEEP)
        assert (archive.ids(), undo(archive), archive.ids()) == (start.written, 0, start.written)
        assert len(archive.names()) == 4


def test_a_kill_at_any_step_of_a_swap_leaves_a_way_back(tmp_path):
    def counts(verb, name):
        return in_swap(verb, name) or "original" in name or "record" in name

    for number in itertools.count():
        (archive := Archive(tmp_path / str(number) / "events")).add_many(2)
        before = contents(archive)
        prepare(archive.path, KEEP)
        # It is the staged record that asks for them to be held.
        if not killed_at(number, lambda: compact(archive.path), counts):
            break
        compact(archive.path, KEEP)
        assert (archive.ids(), undo(archive), contents(archive)) == (archive.written, 0, before)


@pytest.mark.parametrize(
    "change",
    ["deleted", "filtered", "merged again", "backed up", "linked", "original lost", "zeroed"],
)
def test_nothing_comes_back_that_would_resurrect_double_or_lose_a_row(archive, change, capsys):
    archive.add_many(3, "changed")
    archive.add_many(2, "sound")
    compact(archive.path, KEEP)
    output = archive.path / "changed" / "changed.parquet"
    if change == "deleted":
        output.unlink()
    elif change == "filtered":
        pq.write_table(pq.read_table(output)[1:], output)
    elif change == "merged again":
        archive.add_many(1, "changed")
        compact(archive.path)
    elif change == "backed up":
        output.rename(backup := output.with_name("changed.parquet.bak"))
        pq.write_table(pq.read_table(backup)[1:], output)
    elif change == "linked":
        (archive.path / "latest").symlink_to(output)
    else:
        [original] = (path for path in held(archive) if path.name == "2.original")
        original.write_bytes(bytes(original.stat().st_size if change == "zeroed" else 0))
    ids = archive.ids()

    assert undo(archive) == 1

    assert (archive.ids(), len(list(archive.path.glob("sound/*")))) == (ids, 2)
    assert "Its originals stay in" in capsys.readouterr().out


def test_a_restored_file_that_is_changed_after_a_kill_is_not_restored_again(archive):
    archive.add("a.parquet", "b.parquet")
    compact(archive.path, KEEP)
    assert killed_at(0, lambda: undo(archive), on("delete", "events.parquet"))
    pq.write_table(pq.read_table(archive.path / "a.parquet")[1:], archive.path / "new")
    (archive.path / "new").rename(archive.path / "a.parquet")

    undo(archive)

    assert archive.ids() == [1, 2, 3]


def test_a_later_file_with_an_originals_name_stays(archive):
    archive.add("a.parquet", "b.parquet")
    compact(archive.path, KEEP)
    later = archive.add("a.parquet")

    assert undo(archive) == 0

    assert (archive.ids(), archive.ids_in("a.parquet")) == (archive.written, later)


def test_they_go_when_their_time_is_over_even_in_an_idle_run(archive):
    archive.add_many(3)
    compact(archive.path, KEEP)

    for days, count in ((6, 3), (8, 0)):
        with time_machine.travel(time.time() + days * 86_400):
            compact(archive.path)
        assert len(held(archive)) == count

    assert (undo(archive), archive.ids(), len(archive.names())) == (0, archive.written, 1)


@pytest.mark.parametrize("below", ["day=1", "eu"])
@pytest.mark.parametrize("compacts_all", [True, False])
def test_a_folder_above_or_below_can_be_undone(archive, below, compacts_all):
    archive.add_many(3, below)
    before, part = contents(archive), Archive(archive.path / below)
    compact((archive if compacts_all else part).path, KEEP)
    assert "=" not in below or len(archive.names()) == 1

    assert undo(part if compacts_all else archive) == 0

    assert contents(archive) == before


def test_another_disk_can_hold_them(archive, tmp_path, monkeypatch):
    def link(source, target, real=os.link):
        if ".original" in f"{source}{target}":
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        real(source, target)

    archive.add_many(3)
    before, elsewhere = contents(archive), str(tmp_path / "far" / "away")
    monkeypatch.setattr(os, "link", link)
    compact(archive.path, Policy(keep_originals="1d", originals_location=elsewhere))

    assert undo(archive, "--originals-location", elsewhere) == 0

    assert contents(archive) == before


def test_a_place_that_will_not_do_is_refused_before_any_work(archive, tmp_path, capsys):
    archive.add_many(3)
    state = archive.state()
    (tmp_path / ".events.originals").touch()

    with pytest.raises(InvalidPolicyError, match="outside it"):
        compact(
            archive.path, Policy(keep_originals="1d", originals_location=f"{archive.path}/_old")
        )
    assert run(["compact-directory", str(archive.path), "--keep-originals=1d"]) == 1

    assert "--originals-location" in capsys.readouterr().err
    assert archive.state() == state
