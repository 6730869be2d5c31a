"""Check that Iceberg Java can go on using a table after our commit."""

import json
from collections import Counter
from pathlib import Path

from compaction_assets_tests.java.judge import Judge, assert_same_rows


def assert_java_can_maintain(java: Judge, name: str, replaced: set[str]) -> None:
    """Write, compact and expire. Expiry must erase the `replaced` files, and keep every row."""
    ids = {row: json.loads(row)["id"] for row in java.rows(name)}
    doubled, dropped = min(ids.values()), max(ids.values())
    java.sql(f"INSERT INTO {name} SELECT * FROM {name} WHERE id = {doubled}")
    java.sql(f"DELETE FROM {name} WHERE id = {dropped}")
    catalog = name.split(".")[0] if name.count(".") == 2 else "default"
    [rewrite] = java.sql(
        f"CALL {catalog}.system.rewrite_data_files("
        f"table => '{name}', options => map('rewrite-all', 'true'))"
    )
    # The core API, since Spark's procedure takes seconds to do the same.
    table = java.table(name)
    table.expireSnapshots().expireOlderThan(table.currentSnapshot().timestampMillis()).commit()

    assert rewrite.rewritten_data_files_count > 0
    # Java finds these only through the entries in which we marked them as deleted.
    assert not [path for path in replaced if Path(path.removeprefix("file:")).exists()]
    kept = {row: 2 if id_ == doubled else 1 for row, id_ in ids.items() if id_ != dropped}
    assert_same_rows(java.rows(name), Counter(kept), name)
    if java.has_lineage(name):
        row_ids = [row_id for (row_id,) in java.sql(f"SELECT _row_id FROM {name}")]
        assert len(set(row_ids) - {None}) == len(row_ids)
