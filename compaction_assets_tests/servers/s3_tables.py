"""Tables on the S3 server, written and judged without any of the product's code."""

import random
import re
import uuid
from itertools import count
from pathlib import Path

from pyarrow import fs
from pyiceberg.catalog import Catalog

from compaction_assets_tests.kit import locations, reference_reader, rival
from compaction_assets_tests.kit.clients import s3_filesystem
from compaction_assets_tests.kit.lake import EVENTS
from compaction_assets_tests.kit.servers.s3_server import s3_properties

FILE_IOS = {
    "pyarrow": "pyiceberg.io.pyarrow.PyArrowFileIO",
    "fsspec": "pyiceberg.io.fsspec.FsspecFileIO",
}
ID, CITY = 1, 2
EVERYTHING = {
    "rewrite_manifests": True,
    "expire_older_than": "0s",
    "orphans_older_than": "0s",
    "allow_recent_orphans": True,
}


class Mirror:
    """The rival and the reference reader know only local files, so they work on copies."""

    def __init__(self, folder: Path, port: int, monkeypatch) -> None:
        self.s3, self._folder = self._connect(port), folder
        self._unsent: set[str] = set()
        monkeypatch.setattr(locations, "path_of", self._copy_of)
        monkeypatch.setattr(locations, "new_location", self._new_location)

    def _connect(self, port: int) -> fs.FileSystem:
        return s3_filesystem(s3_properties(port))

    def stored(self, folder: str) -> set[str]:
        selector = fs.FileSelector(_key(folder), recursive=True, allow_not_found=True)
        listed, skip = self.s3.get_file_info(selector), len(_key(folder))
        return {folder + info.path[skip:] for info in listed if info.is_file}

    def get(self, location: str) -> bytes:
        with self.s3.open_input_file(_key(location)) as stream:
            return stream.read()

    def put(self, location: str, data: bytes) -> None:
        with self.s3.open_output_stream(_key(location)) as stream:
            stream.write(data)

    def send_new_files(self) -> None:
        while self._unsent:
            location = self._unsent.pop()
            self.put(location, (self._folder / _key(location)).read_bytes())

    def _new_location(self, metadata, folder: str, suffix: str) -> str:
        # SeaweedFS's table bucket takes only the names that it expects of an Iceberg writer.
        name = f"{uuid.uuid4()}.{suffix.rpartition('.')[2]}"
        self._unsent.add(location := f"{metadata.location}/{folder}/{name}")
        return location

    def _copy_of(self, location: str) -> str:
        path = self._folder / _key(location)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() and location not in self._unsent:
            path.write_bytes(self.get(location))
        return str(path)


class S3Table(rival.Rival):
    """A new table that knows which rows it should have. `catalog` must meet no fault."""

    def __init__(self, catalog: Catalog, mirror: Mirror, **properties: str) -> None:
        self.name = f"servers.t{uuid.uuid4().hex[:8]}"
        super().__init__(catalog, self.name)
        catalog.create_namespace_if_not_exists("servers")
        self.location = catalog.create_table(self.name, EVENTS, properties=properties).location()
        self.mirror, self.expected, self._ids = mirror, {}, count()

    def grow(self, files: int = 5, rows: int = 10, row_bytes: int = 4) -> "S3Table":
        contents = [
            [{ID: next(self._ids), CITY: random.randbytes(row_bytes).hex()} for _ in range(rows)]
            for _ in range(files)
        ]
        self.append(*contents)
        self.expected |= {row[ID]: row[CITY] for content in contents for row in content}
        return self

    def delete_multiples_of(self, step: int) -> None:
        self.delete_by_position(lambda row: row[ID] % step == 0)
        self.expected = {id: city for id, city in self.expected.items() if id % step}

    def upsert(self, id: int) -> None:
        self.delete_by_equality({ID: id}, [{ID: id, CITY: "Oslo"}])
        self.expected[id] = "Oslo"

    def drop_an_orphan(self) -> str:
        self.mirror.put(location := f"{self.location}/data/failed.parquet", b"PAR1")
        return location

    def change(self, *updates, given=()) -> None:
        self.mirror.send_new_files()
        super().change(*updates, given=given)

    @property
    def live_files(self) -> list[reference_reader.LiveFile]:
        return reference_reader.live_files(self.head)

    @property
    def compactions(self) -> int:
        return sum(bool(s.summary["compaction-assets.rewrites"]) for s in self.table.snapshots())

    def strays(self) -> set[str]:
        """After checking that the rows are exact, and that no snapshot has lost a file."""
        table, stored = self.table, self.mirror.stored(self.location)
        needed = {table.metadata_location}.union(
            (entry.metadata_file for entry in table.metadata.metadata_log),
            *map(reference_reader.needed_locations, table.snapshots()),
        )
        assert needed <= stored, needed - stored
        rows = reference_reader.rows(table.current_snapshot())
        assert sorted((row[ID], row[CITY]) for row in rows) == sorted(self.expected.items())
        return stored - needed


def _key(location: str) -> str:
    return re.sub(r"^\w+://([^/@]*)[^/]*", r"\1", location)
