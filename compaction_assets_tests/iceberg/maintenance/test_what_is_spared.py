"""What no snapshot needs, but a user does: a writer's offset, and a catalog beside the data."""

import os

import pytest

from compaction_assets import InvalidPolicyError
from compaction_assets_tests.kit.lake import local


def test_last_snapshot_with_a_named_key_is_kept_however_old(table):
    table.append(summary={"ingest.offset": "1"})
    last = table.append(summary={"ingest.offset": "2"})
    table.wait(days=30)
    later = [table.append(summary={"other.offset": "1"}), *table.overwrite()]

    report = table.maintain(
        expire_older_than="0s", checkpoint_keys="ingest.offset, other.offset, ofset"
    )

    assert table.snapshot_ids() == [last, *later]
    assert sum("'ofset'" in warning for warning in report.warnings) == 1


def test_databases_under_the_table_are_no_orphans(table):
    table.append()
    for name in ("catalog.db", "lake.sqlite", "pyiceberg"):
        for ending in ("", "-wal", "-shm", "-journal"):
            table.stray(name + ending)
    unnamed = table.folder / "pyiceberg"
    unnamed.write_bytes(b"SQLite format 3\0")
    os.utime(unnamed, (1e9, 1e9))
    strays = table.stray(), table.stray("notes-wal")

    with table.removing(*strays):
        table.maintain(remove_orphans=True)

    assert local(table.location + "/catalog.db").exists()


@pytest.mark.parametrize("dry_run", [None, "", "no"])
def test_dry_run_must_be_true_or_false(table, dry_run):
    with pytest.raises(InvalidPolicyError, match="dry_run cannot be"):
        table.maintain(expire=True, dry_run=dry_run)


@pytest.mark.parametrize("typed", ["ingest.ofset", "INGEST.OFFSET", "ingest_offset"])
def test_misspelled_key_is_refused_before_anything_expires(table, typed):
    table.append(summary={"ingest.offset": "1"})
    table.overwrite()

    with table.removing(), pytest.raises(InvalidPolicyError, match=r"mean 'ingest\.offset'"):
        table.maintain(expire_older_than="0s", checkpoint_keys=typed)


def test_similar_keys_can_both_be_named_and_the_warning_says_how_to_let_go(table):
    table.append(summary={"writer1.offset": "1"})
    table.overwrite()

    report = table.maintain(expire_older_than="0s", checkpoint_keys="writer1.offset,writer2.offset")
    assert "leave out checkpoint_keys and turn keep_checkpoints off" in report.warnings[0]
    table.maintain(expire_older_than="0s", keep_checkpoints=False)

    assert len(table.snapshot_ids()) == 1


@pytest.mark.parametrize(("keys", "problem"), [(",", "is blank"), ("a.b c.d", "has whitespace")])
def test_malformed_keys_are_refused_once(table, keys, problem):
    with pytest.raises(InvalidPolicyError) as raised:
        table.maintain(expire=True, checkpoint_keys=keys)

    assert str(raised.value).count(problem) == 1
