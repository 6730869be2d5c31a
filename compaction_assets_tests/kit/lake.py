"""Real tables in a SQLite catalog, written and read without any of the product's code."""

import uuid
from collections.abc import Iterable
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestEntry
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record
from pyiceberg.types import LongType, NestedField, StringType

EVENTS = Schema(NestedField(1, "id", LongType()), NestedField(2, "city", StringType()))


def local(location: str) -> Path:
    return Path(location.removeprefix("file://"))


class Lake:
    """Readers look at the catalog's current state, however old the table they are given."""

    def __init__(self, folder: Path) -> None:
        self.warehouse = folder / "warehouse"
        self.properties = {
            "uri": f"sqlite:///{folder}/catalog.db",
            "warehouse": f"file://{self.warehouse}",
        }
        self.catalog = SqlCatalog("lake", **self.properties)
        self.catalog.create_namespace("db")
        self._ids = count()

    def create(self, schema=EVENTS, *, name="events", partition_by=(), properties=None) -> Table:
        """`partition_by` holds column names, or (column, transform) pairs."""
        fields = []
        for number, item in enumerate(partition_by, 1000):
            column, transform = (item, IdentityTransform()) if isinstance(item, str) else item
            label = column if isinstance(item, str) else f"{column}_{number}"
            fields.append(
                PartitionField(schema.find_field(column).field_id, number, transform, label)
            )
        return self.catalog.create_table(
            f"db.{name}", schema, partition_spec=PartitionSpec(*fields), properties=properties or {}
        )

    def fragmented(self, cities=(), *, files=5, rows=3, **options) -> Table:
        """A table of `EVENTS` with small files in each city's partition, or with no partitions."""
        table = self.create(partition_by=["city"] if cities else [], **options)
        self.append_events(table, cities, files=files, rows=rows)
        return table

    def append_events(self, table, cities=(), *, files=1, rows=3, branch="main") -> list[DataFile]:
        """One commit of `files` files for each city. Ids count up across the whole lake."""
        written = [
            self.write(
                table,
                [{"id": next(self._ids), "city": city} for _ in range(rows)],
                partition=(city,) if cities else (),
            )
            for city in cities or ["Oslo"]
            for _ in range(files)
        ]
        return self.commit(table, written, branch=branch)

    def append(self, table, contents: Iterable, partition=(), **options) -> list[DataFile]:
        """One commit, with a file for each item. See `write`."""
        return self.commit(table, [self.write(table, c, partition, **options) for c in contents])

    def write(self, table, content, partition=(), **parquet_options) -> DataFile:
        """An Arrow table is written as it is; rows or columns take the table's schema."""
        if not isinstance(content, pa.Table):
            build = pa.Table.from_pydict if isinstance(content, dict) else pa.Table.from_pylist
            content = build(content, schema=table.schema().as_arrow())
        location = f"{table.location()}/data/{uuid.uuid4().hex}.parquet"
        local(location).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(content, local(location), **parquet_options)
        return self.describe(table, location, len(content), partition)

    def describe(self, table, location, rows, partition=(), format=FileFormat.PARQUET) -> DataFile:
        file = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=location,
            file_format=format,
            partition=Record(*partition),
            record_count=rows,
            file_size_in_bytes=local(location).stat().st_size,
        )
        file.spec_id = table.spec().spec_id
        return file

    def commit(self, table, files: list[DataFile], *, branch="main") -> list[DataFile]:
        with (
            table.transaction() as transaction,
            transaction.update_snapshot(branch=branch).fast_append() as append,
        ):
            for file in files:
                append.append_data_file(file)
        return files

    def load(self, table) -> Table:
        return self.catalog.load_table(table.name())

    def entries(self, table, branch="main") -> list[ManifestEntry]:
        """Live entries, oldest data first, and otherwise as the manifests list them."""
        io, snapshot = PyArrowFileIO(), self.load(table).snapshot_by_name(branch)
        manifests = reversed(snapshot.manifests(io)) if snapshot else []
        entries = [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(io)]
        return sorted(entries, key=lambda entry: entry.sequence_number or 0)

    def files(self, table, branch="main") -> list[DataFile]:
        files = (entry.data_file for entry in self.entries(table, branch))
        return [file for file in files if file.content == DataFileContent.DATA]

    def locations(self, table, branch="main") -> list[str]:
        return [file.file_path for file in self.files(table, branch)]

    def read(self, table, branch="main") -> list[pa.Table]:
        """Each live data file as it is stored: no deletes, no schema evolution."""
        return [pq.ParquetFile(local(path)).read() for path in self.locations(table, branch)]

    def rows(self, table, branch="main") -> list[dict]:
        return [row for content in self.read(table, branch) for row in content.to_pylist()]

    def ids(self, table, branch="main") -> list[int]:
        """Sorted, with duplicates kept."""
        return sorted(row["id"] for row in self.rows(table, branch))

    def on_disk(self) -> set[str]:
        return {f"file://{path}" for path in self.warehouse.rglob("*") if path.is_file()}

    @contextmanager
    def unchanged(self, table):
        """Asserts that the block commits nothing, and neither leaves nor removes a file."""
        before = self.load(table).metadata_location, self.on_disk()
        yield
        assert self.load(table).metadata_location == before[0]
        assert self.on_disk() == before[1], self.on_disk() ^ before[1]
