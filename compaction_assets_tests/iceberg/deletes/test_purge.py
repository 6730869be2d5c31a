"""`purge_deletes_older_than` rewrites the files that hold rows deleted long ago, and no others."""

import time
from contextlib import contextmanager
from unittest import mock

import pytest
from pyiceberg.table.update import SetSnapshotRefUpdate

from compaction_assets import Policy, maintain, plan
from compaction_assets_tests.iceberg.deletes.tables import ID


@contextmanager
def days_ago(days):
    with mock.patch("compaction_assets_tests.kit.manifests.time") as clock:
        clock.time.return_value = time.time() - days * 86_400
        yield


def purged(table, age="30d") -> int:
    """Each file is a group of its own, so that no small neighbour is merged in."""
    rewritten = table.tidy(purge_deletes_older_than=age, max_group_size=1).work.files_removed
    assert not plan(table.load(), Policy(purge_deletes_older_than=age)).groups
    return rewritten


DELETES = {
    "own": lambda table, id: table.delete(id, file_scoped=True),
    "shared": lambda table, id: table.delete(id),
    "equality": lambda table, id: table.upsert(id),
    "global": lambda table, id: table.upsert(id, city=None),
}


@pytest.mark.parametrize("kind", DELETES)
def test_only_the_file_that_holds_the_row_is_rewritten_once_it_is_due(either, kind):
    with days_ago(90):
        either.append(files=3, rows=100)
    with days_ago(40):
        DELETES[kind](either, 150)
    assert purged(either, "41d") == 0

    assert purged(either) == 1

    assert either.delete_files() == []
    assert len(either.ids()) == 299


def test_an_equality_delete_that_hits_nothing_leaves_with_its_keys(table):
    table.append(rows=100)
    table.upsert(777)

    assert purged(table, "0s") == 0

    assert table.delete_files() == []


def test_converted_deletes_keep_their_age_after_their_snapshots_expire(either):
    with days_ago(90):
        either.append(files=2, rows=500)
    with days_ago(40):
        either.upsert(*range(20))
    either.tidy()
    with days_ago(1):
        either.upsert(20, *range(500, 519))
    either.tidy()
    maintain(either.load(), expire_older_than="0s")
    assert len(either.catalog.metadata.snapshots) == 1

    assert len(plan(either.load(), Policy(purge_deletes_older_than="41d")).groups) == 0
    assert len(plan(either.load(), Policy(purge_deletes_older_than="39d")).groups) == 1


def test_a_writers_merged_deletes_count_as_old_as_their_data_file(either):
    with days_ago(90):
        either.append(rows=100)
    with days_ago(40):
        either.delete(0, file_scoped=True)
    either.rival.rewrite_deletes(file_scoped=True)

    assert purged(either, "91d") == 0
    assert purged(either) == 1


def test_a_delete_whose_snapshot_has_expired_counts_as_old(table):
    table.append(rows=100)
    table.delete_keys({ID: 0})
    table.append(city="Rome")
    table.rival.expire([s.snapshot_id for s in table.catalog.metadata.snapshots[:-1]])

    assert purged(table) == 1


def test_a_file_that_cannot_be_rewritten_is_named(table):
    table.append(rows=100)
    table.upsert(0)
    table.rival.commit("append", table.data_files())

    [warning] = table.tidy(purge_deletes_older_than="0s").warnings

    assert "may hold rows to purge, but cannot be rewritten" in warning


def test_expiry_names_what_still_holds_old_files(table):
    def name_head(name, kind):
        head = table.rival.head.snapshot_id
        table.rival.change(SetSnapshotRefUpdate(ref_name=name, type=kind, snapshot_id=head))

    table.append()
    name_head("v1", "tag")
    table.append()
    name_head("audit", "branch")
    table.append()
    table.rival.head.summary["flink.max-committed-checkpoint-id"] = "7"
    table.compact()
    name_head("latest", "tag")
    time.sleep(0.01)

    held_by = maintain(table.load(), expire_older_than="0s").expiry.held_by

    assert sorted(held_by) == ["a writer's checkpoint", "the branch 'audit'", "the tag 'v1'"]
