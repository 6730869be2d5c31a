"""A manifest list that lost whole blocks still reads. A total that is too high is no such loss."""

import shutil

import fastavro
import pytest

from compaction_assets import CompactionError
from compaction_assets_tests.kit.lake import local


def cut(table, snapshot, *, keep, total):
    """`total` is a counter of the snapshot, as its writer would have left it."""
    path = local(snapshot.manifest_list)
    with path.open("rb") as file:
        reader = fastavro.reader(file)
        rows = list(filter(keep, reader))
    with path.open("wb") as file:
        fastavro.writer(file, reader.writer_schema, rows)

    def count(metadata):
        [stored] = [s for s in metadata["snapshots"] if s["snapshot-id"] == snapshot.snapshot_id]
        stored["summary"].update(total)

    table.edit(count)


def test_list_that_lost_its_delete_manifests_stops_orphan_removal(table):
    table.append()
    head = table.rival.delete_by_position(lambda row: row[1] == 0)
    cut(table, head, keep=lambda row: not row["content"], total={"total-delete-files": "1"})
    table.wait(days=4)

    with table.removing(), pytest.raises(CompactionError, match="lists 0 delete files"):
        table.maintain(remove_orphans=True)


def test_cut_list_of_an_older_snapshot_stops_orphan_removal(table):
    table.append()
    older = table.rival.head
    table.overwrite()
    cut(table, older, keep=lambda _: False, total={"total-data-files": "1"})
    table.wait(days=4)

    with table.removing(), pytest.raises(CompactionError, match="lists 0 data files"):
        table.maintain(remove_orphans=True)


def test_manifests_of_a_cut_list_are_not_merged(table):
    for _ in range(3):
        table.append()
    total = {"total-data-files": "3"}
    cut(table, table.rival.head, keep=lambda row: row["sequence_number"] > 1, total=total)

    with table.removing(), pytest.raises(CompactionError, match="lists 2 data files"):
        table.maintain(rewrite_manifests=True)


def overcount(table, **more):
    total = {"total-data-files": "9", **more}
    table.edit(lambda metadata: [s["summary"].update(total) for s in metadata["snapshots"]])


def test_total_that_is_too_high_stops_no_step(table):
    table.append()
    table.overwrite()
    table.append()
    ids, stray = table.ids(), table.stray()
    overcount(table, **{"total-records": "99", "total-delete-files": "2"})

    # The second time, the snapshots before the head are gone.
    for _ in range(2):
        table.maintain(rewrite_manifests=True, expire_older_than="0s", remove_orphans=True)

    assert (table.ids(), len(table.snapshot_ids())) == (ids, 1)
    assert stray not in table.on_disk()
    table.assert_tidy()


def test_rows_that_add_up_clear_a_list_beside_a_failed_commits_manifest(table):
    table.append()
    [manifest] = table.rival.head.manifests(table.io)
    left = table.folder / "metadata" / "failed-m0.avro"
    shutil.copy2(local(manifest.manifest_path), left)
    overcount(table, **{"total-records": "2"})
    table.wait(days=4)

    with table.removing(f"file://{left}"):
        table.maintain(remove_orphans=True)


def test_cut_list_is_noticed_when_its_parent_has_expired(table):
    table.append()
    table.append()
    table.maintain(expire_older_than="0s")
    total = {"total-data-files": "2"}
    cut(table, table.rival.head, keep=lambda row: row["sequence_number"] > 1, total=total)
    table.wait(days=4)

    with table.removing(), pytest.raises(CompactionError, match="may hold the rest"):
        table.maintain(remove_orphans=True)


def test_loss_that_a_later_commit_inherited_stops_expiry(table):
    table.append()
    table.append()
    total = {"total-data-files": "2"}
    cut(table, table.rival.head, keep=lambda row: row["sequence_number"] > 1, total=total)
    table.append(summary={"total-data-files": "3"})

    with table.removing(), pytest.raises(CompactionError, match="nothing deleted them"):
        table.maintain(expire_older_than="0s")


def recount(table, total):
    """Every total is this, or with None, each summary holds only its operation."""

    def change(metadata):
        for snapshot in metadata["snapshots"]:
            summary = snapshot["summary"]
            if total is None:
                snapshot["summary"] = {"operation": summary["operation"]}
            else:
                summary.update({"total-data-files": total, "total-records": total})

    table.edit(change)


@pytest.mark.parametrize("total", [None, "0", "1"])
@pytest.mark.parametrize("left", [0, 1, 2])
@pytest.mark.parametrize("step", [{"expire_older_than": "0s"}, {"remove_orphans": True}])
def test_cut_is_noticed_where_totals_cannot_vouch(table, total, left, step):
    for _ in range(3):
        table.append()
    cut(table, table.rival.head, keep=lambda row: row["sequence_number"] > 3 - left, total={})
    recount(table, total)
    table.wait(days=4)

    with table.removing(), pytest.raises(CompactionError, match="Restore the file, or roll"):
        table.maintain(**step)


def test_emptied_list_without_totals_or_parent_is_noticed(table):
    table.append()
    table.append()
    table.maintain(expire_older_than="0s")
    cut(table, table.rival.head, keep=lambda _: False, total={})
    recount(table, None)
    table.wait(days=4)

    with table.removing(), pytest.raises(CompactionError, match="may hold the rest"):
        table.maintain(remove_orphans=True)


@pytest.mark.parametrize("total", [None, "0"])
def test_manifest_dropped_whole_is_no_cut(table, total):
    table.append()
    table.append()
    table.overwrite()
    table.append()
    said = {"operation": "overwrite", "deleted-data-files": "1"}
    head = table.rival.head
    cut(table, head, keep=lambda row: row["added_snapshot_id"] == head.snapshot_id, total=said)
    recount(table, total)
    ids = table.ids()

    table.maintain(expire_older_than="0s")

    assert (table.ids(), len(table.snapshot_ids())) == (ids, 1)


def test_list_cut_inside_a_block_is_to_be_restored(table):
    table.append()
    path = local(table.rival.head.manifest_list)
    path.write_bytes(path.read_bytes()[:-30])

    with table.removing(), pytest.raises(CompactionError, match="Restore the file, or roll"):
        table.maintain(remove_orphans=True)
