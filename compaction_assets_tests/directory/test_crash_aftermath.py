"""What others do to a folder between a crash and the next run."""

import json
import os
import shutil
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import plan, prepare
from compaction_assets.staging import intents
from compaction_assets_tests.directory.swap_archives import (
    Archive,
    deduplicated,
    one_batch,
    reused_name,
    several_batches,
)
from compaction_assets_tests.directory.swap_steps import JOURNAL, killed_at, on

BEFORE_COMMIT_MARK = 1, on("promote", JOURNAL)
BEFORE_PROMOTION = 0, on("promote", ".parquet")
BETWEEN_PROMOTIONS = 1, on("promote", ".parquet")
BEFORE_DELETION = 0, on("delete", ".parquet")
BETWEEN_DELETIONS = 1, on("delete", ".parquet")


@pytest.fixture
def archive(tmp_path):
    return Archive(tmp_path / "archive")


def crash(archive, shape, moment):
    outputs = shape(archive)
    assert killed_at(moment[0], archive.compact, moment[1])
    return outputs


@pytest.mark.parametrize(
    ("shape", "moment"),
    [
        (one_batch, BEFORE_COMMIT_MARK),
        (reused_name, BEFORE_PROMOTION),
        (several_batches, BETWEEN_PROMOTIONS),
        (deduplicated, BETWEEN_PROMOTIONS),
        (one_batch, BETWEEN_DELETIONS),
    ],
)
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 100)])
def test_temporary_files_that_were_deleted_or_cut_off_cost_no_row(archive, shape, moment, damage):
    crash(archive, shape, moment)
    for path in (archive.root / name for name in archive.temporaries()):
        # One that was promoted is the output itself, under a second name.
        (damage if path.stat().st_nlink == 1 else os.unlink)(path)

    archive.compact()

    archive.assert_exact()


@pytest.mark.parametrize("in_place", [True, False])
def test_output_overwritten_before_its_inputs_went_costs_no_row(archive, in_place):
    crash(archive, one_batch, BEFORE_DELETION)
    if not in_place:
        archive.remove("t/t.parquet")
    archive.add("t/t.parquet", [99])

    archive.compact()

    archive.assert_exact()


def test_inputs_stay_while_their_output_is_missing(archive, tmp_path):
    crash(archive, one_batch, BETWEEN_DELETIONS)
    archive.remove(*archive.temporaries())
    (archive.root / "t/t.parquet").rename(tmp_path / "moved")

    assert "Put that file back" in archive.compact().warnings[0]
    assert "t/b.parquet" in archive.names()

    (tmp_path / "moved").rename(archive.root / "t/t.parquet")
    archive.compact()
    archive.assert_exact()


def test_input_deleted_before_the_commit_mark_stays_deleted(archive):
    crash(archive, one_batch, BEFORE_COMMIT_MARK)
    archive.remove("t/a.parquet")
    archive.forget(range(10))

    archive.compact()

    archive.assert_exact()


@pytest.mark.parametrize("name", ["a.parquet", "t.parquet"])
def test_input_rewritten_after_the_commit_mark_is_kept_and_named(archive, name):
    crash(archive, reused_name, BEFORE_PROMOTION)
    archive.add(f"t/{name}", [99])

    report = archive.compact()

    archive.assert_exact()
    assert any(f"{name} changed during a swap" in text for text in report.warnings)


def test_swap_with_its_commit_mark_is_finished_however_old(archive, monkeypatch):
    outputs = crash(archive, several_batches, BETWEEN_DELETIONS)
    monkeypatch.setattr(intents, "LIFETIME_SECONDS", 0)

    assert archive.compact().work.groups == 0

    archive.assert_exact()
    assert archive.names() == outputs


def test_discard_finishes_a_swap_that_has_its_commit_mark(archive):
    outputs = several_batches(archive)
    staged = prepare(archive.root, archive.policy())
    assert killed_at(1, staged.commit, on("promote", ".parquet"))

    staged.discard()

    archive.assert_exact()
    assert archive.names() == outputs


def test_plan_changes_nothing_and_skips_a_half_swapped_folder(archive):
    crash(archive, several_batches, BEFORE_DELETION)
    before = archive.contents()

    planned = plan(archive.subject, archive.policy())

    assert not planned.groups
    assert "a swap is under way" in planned.warnings[0]
    assert archive.contents() == before


def test_folder_restored_after_a_crash_doubles_no_row(archive, tmp_path):
    crash(archive, several_batches, BETWEEN_PROMOTIONS)
    archive.root = archive.subject = shutil.copytree(archive.root, tmp_path / "restored")

    archive.compact()

    assert archive.rows() == archive.expected


def test_folder_moved_after_a_crash_is_finished_in_its_new_place(archive, tmp_path):
    crash(archive, several_batches, BETWEEN_PROMOTIONS)
    archive.root = archive.subject = archive.root.rename(tmp_path / "moved")

    archive.compact()

    assert archive.rows() == archive.expected


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is corrupt"),
        (lambda data: data[:-9], "is corrupt"),
        (lambda data: b'{"a":' + b"[" * 100_000, "is corrupt"),
        (lambda data: data.replace(b'"committed"', b'"prepared"'), "is corrupt"),
        (lambda data: data.replace(b"_pt001", b"_pt007"), "is corrupt"),
        (lambda data: json.dumps({"format_version": 3}).encode(), "upgrade"),
    ],
)
def test_unreadable_journal_stops_its_own_folder_and_no_other(archive, damage, message):
    crash(archive, several_batches, BETWEEN_PROMOTIONS)
    journal = archive.root / "t" / JOURNAL
    whole = journal.read_bytes()
    journal.write_bytes(damage(whole))
    before = {n: data for n, data in archive.contents().items() if n.endswith((".parquet", ".tmp"))}
    archive.add("u/a.parquet", [98])
    archive.add("u/b.parquet", [99])

    report = archive.compact()

    assert any(JOURNAL in text and message in text for text in report.warnings)
    assert before.items() <= archive.contents().items()
    assert "u/u.parquet" in archive.names()

    journal.write_bytes(whole)
    archive.compact()
    archive.assert_exact()


# As the first release wrote them. Only an inode's number cannot be known beforehand.
STAMP_1 = '{"format_version":1,"batch":"b1","parts":null,"mark":""}'
JOURNAL_1 = '{"format_version":1,"crc32":%d,"content":%s}'
SWAP_1 = (
    '{"state":"%s","group":"t","batches":[{"id":"b1","inputs":{"a.parquet":'
    '{"size_bytes":%d,"version":"%d-5000000000","modified_at":5.0}},'
    '"outputs":[{"temporary":".r1.parquet.tmp","size_bytes":%d,"name":"t.parquet"}]}]}'
)


@pytest.mark.parametrize(
    ("state", "left"), [("prepared", "a"), ("undone", "a"), ("committed", "t")]
)
def test_journal_of_format_1_is_undone_or_finished(archive, state, left):
    archive.add("t/a.parquet", [1, 2])
    original, output = archive.root / "t/a.parquet", archive.root / "t/.r1.parquet.tmp"
    os.utime(original, (5, 5))
    rows = pq.read_table(pa.BufferReader(original.read_bytes()))
    pq.write_table(rows.replace_schema_metadata({"compaction-assets": STAMP_1}), output)
    swap = SWAP_1 % (state, original.stat().st_size, original.stat().st_ino, output.stat().st_size)
    archive.put(f"t/{JOURNAL}", (JOURNAL_1 % (zlib.crc32(swap.encode()), swap)).encode())

    archive.compact()

    archive.assert_exact()
    assert archive.names() == [f"t/{left}.parquet"]
