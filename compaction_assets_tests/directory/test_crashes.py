"""SIGKILL before every change to storage. One more run leaves each row there exactly once."""

import itertools
import os
import shutil

import pytest

from compaction_assets import prepare
from compaction_assets.staging.intents import LIFETIME_SECONDS
from compaction_assets_tests.directory.swap_archives import SHAPES, Archive, one_batch
from compaction_assets_tests.directory.swap_steps import JOURNAL, in_swap, killed_at, on


class States:
    """Keep what a crash left, and go back to it. Hard links keep each file's inode and time."""

    def __init__(self, archive):
        self._archive, self._kept = archive, {}

    def keep(self):
        """The place of this state, or None if it has been seen."""
        root = self._archive.root
        names = [name for name in self._archive.names() if not name.startswith("_compaction")]
        state = tuple((name, (root / name).read_bytes()) for name in names)
        if state in self._kept:
            return None
        self._kept[state] = place = root.with_name(f"state{len(self._kept)}")
        shutil.copytree(root, place, copy_function=_copy)
        return place

    def restore(self, place):
        shutil.rmtree(self._archive.root)
        shutil.copytree(place, self._archive.root, copy_function=_copy)


def _copy(source, copy):
    (os.link if ".parquet" in source else shutil.copy)(source, copy)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
def test_kill_at_each_step_of_a_swap_and_of_its_recovery_keeps_each_row_once(tmp_path, shape):
    archive = Archive(tmp_path / "archive")
    outputs = shape(archive)
    prepare(archive.root, archive.policy())
    states = States(archive)

    def kill_at_each_step(start):
        """Up to the end of the swaps that are staged, or of the one in the journal."""
        is_recovery = any(start.glob(f"*/{JOURNAL}"))
        for number in itertools.count():
            states.restore(start)
            if not killed_at(number, archive.compact, in_swap):
                return
            if is_recovery and not any(archive.root.glob(f"*/{JOURNAL}")):
                return
            if left := states.keep():
                yield left
                archive.assert_none_missing()
                archive.compact()
                archive.assert_exact()
                assert archive.names() == outputs
            if is_recovery and not archive.temporaries():
                return

    crashed = list(kill_at_each_step(states.keep()))
    recovering = [
        left
        for start in crashed
        if any(start.glob(f"*/{JOURNAL}")) and not any(start.glob(f"*/{JOURNAL}.tmp"))
        for left in kill_at_each_step(start)
    ]

    assert len(crashed) >= 9
    assert recovering


def test_kill_at_each_step_around_the_swap_keeps_each_row_once(tmp_path):
    for number in itertools.count():
        archive = Archive(tmp_path / str(number))
        outputs = one_batch(archive)
        if not killed_at(number, archive.compact, lambda *step: not in_swap(*step)):
            break
        archive.assert_none_missing()
        # Until it is old, an empty record may be one that a live process is writing.
        for record in archive.root.glob("_compaction/*.started.json"):
            if not record.stat().st_size:
                os.utime(record, (0, record.stat().st_mtime - LIFETIME_SECONDS - 1))

        archive.compact()

        archive.assert_exact()
        assert archive.names() == outputs
    assert number > 15


def test_run_on_the_leaf_ends_a_swap_that_a_run_on_the_root_began(tmp_path):
    archive = Archive(tmp_path)
    one_batch(archive)
    assert killed_at(0, archive.compact, on("delete", "b.parquet"))
    archive.add("t/c.parquet", [99])

    Archive(tmp_path / "t").compact()
    assert archive.rows() == archive.expected
    archive.compact()

    archive.assert_exact()
    assert archive.names() == ["t/t.parquet"]
