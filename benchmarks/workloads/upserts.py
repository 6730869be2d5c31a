"""A table as an upsert stream leaves it. pyiceberg cannot write deletes, so our manifests do."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.catalog import Catalog
from pyiceberg.table import Table

from benchmarks.workloads.direct_commits import commit_files, new_location
from benchmarks.workloads.rows import create_table, events
from compaction_assets.iceberg import values
from compaction_assets.iceberg.manifests import entries
from compaction_assets.iceberg.manifests.manifest_writer import NewFile
from compaction_assets.iceberg.metrics import Metrics

KEY_IDS = {"id": 1}
DATA_IDS = {"id": 1, "data": 2, "payload": 3, "score": 4}
POSITION_IDS = {
    "file_path": entries.DELETED_PATH_FIELD_ID,
    "pos": entries.DELETED_POSITION_FIELD_ID,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Upserts:
    """Each commit gives each partition a data file, an equality and a position delete file."""

    name: str
    partitions: int
    commits: int
    rows_per_file: int
    updated_share: float = 0.1
    retracted_share: float = 0.01

    def build(self, catalog: Catalog) -> None:
        table, random = create_table(catalog), np.random.default_rng(0)
        commits = (
            [
                file
                for part in range(self.partitions)
                for file in self._files(table, random, commit, part)
            ]
            for commit in range(self.commits)
        )
        commit_files(catalog, table, commits)

    def _files(
        self, table: Table, random: np.random.Generator, commit: int, partition: int
    ) -> list[NewFile]:
        count, name = self.rows_per_file, f"p{partition}"
        updated = int(count * self.updated_share)
        serials = np.arange(commit * count, (commit + 1) * count)
        if commit:
            serials[:updated] = np.sort(random.choice(commit * count, updated, replace=False))
        ids = serials * self.partitions + partition
        rows = write_file(table, name, events(random, ids, pa.repeat(name, count)), DATA_IDS)
        keys = write_file(
            table, name, pa.table({"id": ids[:updated]}), KEY_IDS, entries.EQUALITY_DELETES
        )
        at = np.sort(random.choice(count, int(count * self.retracted_share), replace=False))
        named = pa.table({"file_path": pa.repeat(rows.entry.location, len(at)), "pos": at})
        return [rows, keys, write_file(table, name, named, POSITION_IDS, entries.POSITION_DELETES)]


def write_file(
    table: Table, partition: str, rows: pa.Table, ids: dict[str, int], content: int = entries.DATA
) -> NewFile:
    nullable = content != entries.POSITION_DELETES
    fields = [
        pa.field(field.name, field.type, nullable, {"PARQUET:field_id": str(ids[field.name])})
        for field in rows.schema
    ]
    location = new_location(table, f"data/data={partition}", "parquet")
    pq.write_table(
        rows.cast(pa.schema(fields)), location, compression="zstd", data_page_version="1.0"
    )
    # Bounds on the first column let a peer pass over deletes that cannot match.
    first, kind = next(iter(ids.values())), "long" if nullable else "string"
    lower, upper = (values.to_bytes(kind, v) for v in pc.min_max(rows[0]).as_py().values())
    entry = entries.Entry(
        manifest="",
        location=location,
        size_bytes=Path(location).stat().st_size,
        rows=len(rows),
        spec_id=table.spec().spec_id,
        partition=(partition,),
        sequence_number=-1,
        snapshot_id=None,
        content=content,
        equality_ids=(first,) if content == entries.EQUALITY_DELETES else (),
    )
    metrics = Metrics(
        value_counts={first: len(rows)},
        null_value_counts={first: 0},
        lower_bounds={first: lower},
        upper_bounds={first: upper},
    )
    return NewFile(entry, metrics)
