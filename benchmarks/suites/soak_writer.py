"""The soak's streaming writer, which shares no code with the package and remembers its rows."""

import random
from collections import Counter
from contextlib import suppress

import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import LongType, NestedField, StringType

from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.locations import path_of
from compaction_assets_tests.kit.rival import Rival

TABLE = "db.events"
PARTITIONS = 4
ID, SHARD, PAYLOAD = 1, 2, 3
_ROWS_PER_FILE = 20
_ROWS_PER_CHANGE = 5
_SCHEMA = Schema(
    NestedField(ID, "id", LongType()),
    NestedField(SHARD, "shard", LongType()),
    NestedField(PAYLOAD, "payload", StringType()),
)


class _Catalog(SqlCatalog):
    """Remembers its last metadata file, which pyiceberg leaves behind if the swap is lost."""

    last_written = None

    def _write_metadata(self, metadata, io, metadata_path):
        self.last_written = metadata_path
        super()._write_metadata(metadata, io, metadata_path)


class Writer(Rival):
    """Each commit appends to every partition. One in five also upserts or deletes."""

    def __init__(self, properties: dict[str, str]) -> None:
        catalog = _Catalog("soak", **properties)
        catalog.create_namespace("db")
        self._table = catalog.create_table(
            TABLE,
            _SCHEMA,
            partition_spec=PartitionSpec(PartitionField(SHARD, 1000, IdentityTransform(), "shard")),
            properties={"write.metadata.delete-after-commit.enabled": "true"},
        )
        super().__init__(catalog, TABLE)
        self.rows: dict[int, dict] = {}
        self.leftovers: set[str] = set()
        self.counts = Counter()
        self._random = random.Random(0)
        self._next_id = 0

    @property
    def table(self):
        """As it was when the attempt began."""
        return self._table

    def step(self) -> None:
        first, self._next_id = self._next_id, self._next_id + PARTITIONS * _ROWS_PER_FILE
        rows = [self._row(id) for id in range(first, self._next_id)]
        turn = self.counts["commits"] % 10
        updates = self._updates() if turn == 4 else []
        added = self._write_rows(rows + updates)
        if updates:
            beside = next(file for file in added if file.partition == (updates[0][SHARD],))
            added.append(self.equality_deletes([{ID: row[ID]} for row in updates], beside))

        while True:
            self._table.refresh()
            # Positions hold only for this head, so each attempt chooses its own.
            deletes, deleted = self._deletes() if turn == 9 else ([], [])
            with suppress(CommitFailedException):
                self.commit("overwrite" if updates or deletes else "append", added + deletes)
                break
            self.leftovers.update(file.location for file in deletes)
            self.counts["lost races"] += 1

        for row in deleted:
            del self.rows[row[ID]]
        self.rows.update({row[ID]: row for row in rows + updates})
        self.counts.update(
            commits=1, files=len(added + deletes), upserts=len(updates), deletes=len(deleted)
        )

    def change(self, *updates, given=()) -> None:
        snapshot = updates[0].snapshot
        self._catalog.last_written = None
        try:
            # Unlike the catalog's own method, this erases the metadata files that leave the log.
            self._table._do_commit(updates, given)
        except CommitFailedException:
            own = [
                manifest["manifest_path"]
                for manifest in reader.manifests(snapshot)
                if manifest["added_snapshot_id"] == snapshot.snapshot_id
            ]
            written = [*own, snapshot.manifest_list, self._catalog.last_written]
            self.leftovers.update(filter(None, written))
            raise

    def _row(self, id: int) -> dict:
        return {ID: id, SHARD: id % PARTITIONS, PAYLOAD: self._random.randbytes(16).hex()}

    def _updates(self) -> list[dict]:
        shard = self._random.randrange(PARTITIONS)
        ids = [id for id, row in self.rows.items() if row[SHARD] == shard]
        return [self._row(id) for id in self._random.sample(ids, _ROWS_PER_CHANGE)]

    def _deletes(self) -> tuple[list, list[dict]]:
        """A position delete file for any one data file, and the live rows that it removes."""
        live = self.live()
        file = self._random.choice([file for file in live if file.content == reader.DATA])
        stored = pq.read_table(path_of(file.location), partitioning=None)
        positions = self._random.sample(range(len(stored)), min(len(stored), _ROWS_PER_CHANGE))
        named = [
            {field.field_id: row[field.name] for field in _SCHEMA.fields}
            for row in stored.take(positions).to_pylist()
        ]
        alive = [row for row in named if self.rows.get(row[ID]) == row]
        return self.position_deletes([(file, positions)], file_scoped=True), alive
