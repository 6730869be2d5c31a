"""A merge-on-read table, its other writer, and what must hold after each of our commits."""

import struct
import uuid
from collections import Counter
from contextlib import contextmanager
from itertools import count

from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import update
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import IntegerType, LongType, NestedField, StringType

from compaction_assets import Policy, compact, prepare
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.catalogs import NAME, MemoryCatalog
from compaction_assets_tests.kit.faults import FaultyCatalog, FaultyFileIO
from compaction_assets_tests.kit.rival import Rival

ID, CITY, KEY = 1, 2, 3
FIXED_COLUMNS = NestedField(ID, "id", LongType()), NestedField(CITY, "city", StringType())
_SPECS = [
    PartitionSpec(spec_id=0),
    PartitionSpec(PartitionField(CITY, 1000, IdentityTransform(), "city"), spec_id=1),
]
_INTEGER = IntegerType()


class MergeOnRead:
    """Partitioned by city. Ids count up from 0, and `key` is the id unless it is given."""

    def __init__(self, folder, version=2, key_type=_INTEGER) -> None:
        schema = Schema(*FIXED_COLUMNS, NestedField(KEY, "key", key_type))
        properties = {"commit.retry.min-wait-ms": "0", "commit.status-check.min-wait-ms": "0"}
        metadata = new_table_metadata(
            schema, _SPECS[0], UNSORTED_SORT_ORDER, f"file://{folder}", properties, uuid.uuid4()
        )
        specs = {"partition_specs": _SPECS, "default_spec_id": 1}
        self.catalog = MemoryCatalog(metadata.model_copy(update=specs))
        if version == 3:
            self.catalog.upgrade_to_3()
        self.rival, self.io = Rival(self.catalog, NAME), FaultyFileIO()
        self.client = FaultyCatalog(self.catalog)
        self._folder, self._ids = folder, count()

    def load(self):
        table = self.catalog.load_table(io=self.io)
        table.catalog = self.client
        return table

    def append(self, *, files=1, rows=4, city="Oslo") -> None:
        batches = [[next(self._ids) for _ in range(rows)] for _ in range(files)]
        self.rival.append(*([{ID: id, CITY: city, KEY: id} for id in ids] for ids in batches))

    def append_rows(self, *rows: dict) -> None:
        self.rival.append([{ID: next(self._ids), CITY: "Oslo"} | row for row in rows])

    def delete(self, *ids, file_scoped=False) -> None:
        self.rival.delete_by_position(lambda row: row[ID] in ids, file_scoped=file_scoped)

    def delete_keys(self, *keys: dict, city="Oslo") -> None:
        """With no city, in the whole table."""
        beside = city and next(file for file in self.data_files() if file.partition == (city,))
        self.rival.commit("delete", [self.rival.equality_deletes(list(keys), beside)])

    def set_columns(self, *columns) -> None:
        schema = Schema(*FIXED_COLUMNS, *columns, schema_id=len(self.catalog.metadata.schemas))
        self.rival.change(
            update.AddSchemaUpdate(schema=schema), update.SetCurrentSchemaUpdate(schema_id=-1)
        )

    def compact(self, **options):
        with self.keeping_rows():
            return compact(self.load(), Policy(**{"rewrite_all": True} | options))

    def tidy(self, **options):
        """A run with no option, which leaves a lone file of any size alone."""
        return self.compact(rewrite_all=False, **options)

    def upsert(self, *ids, city="Oslo") -> None:
        """One equality delete file for each."""
        for id in ids:
            self.delete_keys({ID: id}, city=city)

    def prepare(self, **options):
        return prepare(self.load(), Policy(**{"rewrite_all": True} | options))

    def overtake(self, *changes) -> None:
        """Make one change just ahead of each attempt."""
        self.client.before = lambda attempt: attempt > len(changes) or changes[attempt - 1]()

    @contextmanager
    def keeping_rows(self):
        """Each snapshot of ours holds its parent's rows and lineage, and no stray file is left."""
        yield
        metadata = self.catalog.metadata
        for snapshot in metadata.snapshots:
            if snapshot.summary["compaction-assets.rewrites"]:
                parent = metadata.snapshot_by_id(snapshot.parent_snapshot_id)
                ids = [ID, CITY, *(metadata.schema().field_ids - {ID, CITY})]
                if parent.first_row_id is not None:
                    ids += [reader.ROW_ID, reader.LAST_UPDATED]
                assert _rows(snapshot, ids) == _rows(parent, ids)
        needed = reader.needed_by(self.rival.table)
        needed |= {file.statistics_path for file in metadata.statistics}
        assert {f"file://{path}" for path in self._folder.rglob("*") if path.is_file()} == needed

    def ids(self) -> list[int]:
        return reader.ids(self.rival.head)

    def data_files(self) -> list:
        return [file for file in self.rival.live() if not file.content]

    def locations(self) -> set[str]:
        return {file.location for file in self.data_files()}

    def delete_files(self) -> list:
        return [file for file in self.rival.live() if file.content]


def set_granularity(table, value) -> None:
    table.rival.change(update.SetPropertiesUpdate(updates={"write.delete.granularity": value}))


def with_bounds(file, least, most, nulls=0):
    def pair(value):
        return [{"key": ID, "value": value}]

    return file.as_new(
        lower_bounds=pair(struct.pack("<q", least)),
        upper_bounds=pair(struct.pack("<q", most)),
        null_value_counts=pair(nulls),
    )


def _rows(snapshot, ids) -> Counter:
    return Counter(tuple(repr(row.get(id)) for id in ids) for row in reader.rows(snapshot))
