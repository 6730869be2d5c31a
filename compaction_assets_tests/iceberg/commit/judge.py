"""Read a table by the letter of the spec, deletes included, with none of the product's code.

pyiceberg cannot be the judge here: it refuses equality deletes.
"""

import pyarrow.parquet as pq

from compaction_assets_tests.kit import avro_files
from compaction_assets_tests.kit.avro_files import DATA, DELETED, POSITION_DELETES
from compaction_assets_tests.kit.lake import local


def ids_in(snapshot):
    """Sorted, with duplicates kept."""
    entries = [
        entry
        for row in avro_files.read(snapshot.manifest_list)
        for entry in avro_files.entries_of(row)
        if entry["status"] != DELETED
    ]
    deletes = [entry for entry in entries if entry["data_file"]["content"] != DATA]
    return sorted(
        row["id"]
        for entry in entries
        if entry["data_file"]["content"] == DATA
        for position, row in enumerate(_rows(entry))
        if not any(_deletes(delete, entry, position, row) for delete in deletes)
    )


def check_list_rows(snapshot):
    """The rows for the snapshot's own manifests must tell the truth: readers skip by them."""
    for row in avro_files.read(snapshot.manifest_list):
        if row["added_snapshot_id"] != snapshot.snapshot_id:
            continue
        entries = avro_files.entries_of(row)
        assert row["manifest_length"] == local(row["manifest_path"]).stat().st_size
        assert row.get("sequence_number", 0) == snapshot.sequence_number
        for status, name in enumerate(("existing", "added", "deleted")):
            rows = [e["data_file"]["record_count"] for e in entries if e["status"] == status]
            assert (row[f"{name}_files_count"], row[f"{name}_rows_count"]) == (len(rows), sum(rows))
        live = [entry["sequence_number"] for entry in entries if entry["status"] != DELETED]
        assert row.get("min_sequence_number", 0) == min(live, default=snapshot.sequence_number)
        for summary in row["partitions"]:
            cities = sorted(entry["data_file"]["partition"]["city"].encode() for entry in entries)
            assert (summary["lower_bound"], summary["upper_bound"]) == (cities[0], cities[-1])


def files_of(table):
    """Every list, manifest, data file and delete file that a retained snapshot uses."""
    lists = {snapshot.manifest_list for snapshot in table.metadata.snapshots}
    rows = {row["manifest_path"]: row for path in lists for row in avro_files.read(path)}
    entries = (entry for row in rows.values() for entry in avro_files.entries_of(row))
    return (
        lists | set(rows) | {e["data_file"]["file_path"] for e in entries if e["status"] != DELETED}
    )


def _rows(entry):
    if "rows" not in entry:
        file = pq.ParquetFile(local(entry["data_file"]["file_path"]))
        entry["rows"] = file.read(use_threads=False).to_pylist()
    return entry["rows"]


def _deletes(delete, entry, position, row):
    age = delete["sequence_number"] - entry["sequence_number"]
    partition = delete["data_file"]["partition"]
    nearby = (delete["spec_id"], partition) == (entry["spec_id"], entry["data_file"]["partition"])
    if delete["data_file"]["content"] == POSITION_DELETES:
        named = {"file_path": entry["data_file"]["file_path"], "pos": position}
        return age >= 0 and nearby and named in _rows(delete)
    matches = (all(row.get(name) == key[name] for name in key) for key in _rows(delete))
    return age > 0 and (nearby or not partition) and any(matches)
