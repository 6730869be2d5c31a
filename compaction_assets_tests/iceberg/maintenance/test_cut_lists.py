"""A manifest list that lost whole blocks still reads. Only its snapshot's totals show the loss."""

import fastavro
import pytest

from compaction_assets import CompactionError
from compaction_assets_tests.lake import local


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
