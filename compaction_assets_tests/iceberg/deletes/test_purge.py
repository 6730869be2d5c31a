"""`purge_deletes_older_than` rewrites the files that hold rows deleted long ago, and no others."""

import time
from contextlib import contextmanager
from unittest import mock

import pytest
from pyiceberg.table.update import SetSnapshotRefUpdate

from compaction_assets import Policy, maintain, plan
from compaction_assets_tests.iceberg.deletes.tables import CITY, ID, set_granularity, with_bounds
from compaction_assets_tests.kit.catalogs import NAME
from compaction_assets_tests.kit.rival import Rival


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
    either.rival.head.summary["added-delete-files"] = "1"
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


@pytest.mark.parametrize("counters", [{}, {"added-delete-files": "1", "removed-delete-files": "1"}])
def test_a_writers_merged_deletes_count_as_old_as_their_data_file(either, counters):
    with days_ago(90):
        either.append(rows=100)
    with days_ago(40):
        either.delete(0, file_scoped=True)
    either.delete(1, file_scoped=True)
    for name, count in counters.items():
        either.rival.head.summary[name] = count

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

    rows, keys = table.tidy(purge_deletes_older_than="0s").warnings

    assert "may hold rows to purge, but cannot be rewritten" in rows
    assert "deleted keys in 1 equality delete file" in keys


def test_a_purge_that_deduplication_holds_up_is_named(table):
    table.append(rows=100)
    table.rival.commit("append", table.data_files())
    table.append(rows=100)
    table.delete(150, file_scoped=True)

    report = table.tidy(purge_deletes_older_than="0s", deduplicate_by="id", latest_by="key")

    assert "deduplication needs all files" in report.warnings[0]


def test_a_vector_is_as_old_as_the_position_files_that_it_took_in(table):
    with days_ago(40):
        table.append(files=2, rows=100)
        table.delete(0, 100)
    table.catalog.upgrade_to_3()
    table.delete(1)
    table.rival.head.summary["added-delete-files"] = "1"

    assert purged(table) == 2


def test_a_partitions_position_file_stops_casting_suspicion(table):
    set_granularity(table, "partition")
    with days_ago(90):
        table.append(rows=100)
    table.append(files=2, rows=100)
    table.delete(100, 200)
    table.rival.rewrite_deletes()

    assert purged(table) == 0


def test_an_old_delete_does_not_age_the_files_that_its_bounds_rule_out(table):
    def delete(id):
        keys = table.rival.equality_deletes([{ID: id}], table.data_files()[0])
        table.rival.commit("delete", [with_bounds(keys, id, id)])

    with days_ago(40):
        for first in (0, 100):
            rows = [{ID: id, CITY: "Oslo"} for id in range(first, first + 100)]
            file = table.rival.write_data(rows, 1, ("Oslo",))
            table.rival.commit("append", [with_bounds(file, first, first + 99)])
        delete(0)
    delete(100)

    assert purged(table) == 1


def test_other_branches_are_named(table):
    table.append()
    Rival(table.catalog, NAME, "dev").point_at(table.rival.head.snapshot_id)

    [warning] = table.tidy(purge_deletes_older_than="0s").warnings

    assert "Only the branch 'main' is purged" in warning
    assert "'dev'" in warning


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
