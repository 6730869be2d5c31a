"""On Iceberg Java's REST catalog, Spark deletes and merges between our prepare and our commit."""

from pathlib import Path

import pytest
from pyiceberg.catalog import Catalog

from compaction_assets import Policy, prepare
from compaction_assets_tests.java.judge import Judge, assert_same_rows
from compaction_assets_tests.java.maintenance import assert_java_can_maintain
from compaction_assets_tests.java.scenarios import MERGE_ON_READ, SparkTable

pytestmark = pytest.mark.java

ROUNDS = 20


@pytest.mark.parametrize("version", [2, 3])
def test_every_commit_lands_over_a_delete_and_a_merge(
    java: Judge, rest: Catalog, tmp_path: Path, version: int
) -> None:
    table = SparkTable(java, f"rest.db.raced_v{version}", tmp_path)
    table.create("part bigint, turn int", "part", version)
    table.alter(MERGE_ON_READ)
    java.sql(f"INSERT INTO {table.name} {table.select('id % 2', '-1', rows=400)}")
    turns = dict.fromkeys(range(400), -1)
    replaced: set[str] = set()

    for turn in range(ROUNDS):
        if version == 2:
            scope = "partition" if turn % 5 >= 3 else "file"
            table.alter(f"SET TBLPROPERTIES ('write.delete.granularity' = '{scope}')")
        ours = rest.load_table(table.name.removeprefix("rest."))
        inputs, stored = set(java.data_files(table.name)), _parquet_files(ours.location())
        staged = prepare(ours, Policy(rewrite_all=True))
        outputs = _parquet_files(ours.location()) - stored
        _delete_and_merge(java, table.name, turn, turns)
        lineage = java.lineage(table.name) if version == 3 else None

        report = staged.commit()

        iceberg = java.table(table.name)
        head = iceberg.currentSnapshot()
        assert (head.snapshotId(), head.operation()) == (report.snapshot_id, "replace")
        assert {file.location() for file in head.addedDataFiles(iceberg.io())} == outputs
        assert {file.location() for file in head.removedDataFiles(iceberg.io())} == inputs
        assert len(head.addedDeleteFiles(iceberg.io())) == len(outputs) == 2
        found = java.sql(f"SELECT id, turn FROM {table.name}")
        assert sorted(map(tuple, found)) == sorted(turns.items()), f"turn {turn}"
        if lineage:
            assert_same_rows(java.lineage(table.name), lineage, f"turn {turn}")
        replaced |= inputs

    assert_java_can_maintain(java, table.name, replaced)


def _delete_and_merge(java: Judge, name: str, turn: int, turns: dict[int, int]) -> None:
    """Change the table and `turns` alike. Later turns hit rows that earlier ones wrote."""
    java.sql(f"DELETE FROM {name} WHERE id % 23 = {turn}")
    for id_ in [id_ for id_ in turns if id_ % 23 == turn]:
        del turns[id_]
    ids = range(turn, 420 + turn, 17 + 2 * (turn % 3))
    java.sql(
        f"MERGE INTO {name} t "
        f"USING (SELECT id FROM range({ids.start}, {ids.stop}, {ids.step}, 1)) s ON t.id = s.id "
        "WHEN MATCHED AND s.id % 7 = 0 THEN DELETE "
        f"WHEN MATCHED THEN UPDATE SET turn = {turn} "
        f"WHEN NOT MATCHED THEN INSERT (id, part, turn) VALUES (s.id, s.id % 2, {turn})"
    )
    for id_ in ids:
        if id_ in turns and id_ % 7 == 0:
            del turns[id_]
        else:
            turns[id_] = turn


def _parquet_files(location: str) -> set[str]:
    return set(map(str, Path(location, "data").rglob("*.parquet")))
