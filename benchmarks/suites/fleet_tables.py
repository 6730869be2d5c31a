"""A catalog of fragmented tables, and the Dagster projects that name them by pattern.

The fleet's data files are hard links to a few real ones. Those of the wide table do not exist,
since no tick opens a data file.
"""

import os
import random
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from pyiceberg.catalog import Catalog
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import LongType, NestedField

from benchmarks.workloads.direct_commits import commit_files
from compaction_assets.iceberg.manifests.entries import Entry
from compaction_assets.iceberg.manifests.manifest_writer import NewFile
from compaction_assets.iceberg.metrics import Metrics
from compaction_assets_tests.kit.clients import open_catalog

CATALOG = "default"
WIDE = "wide.events"
WIDE_FILES_EACH, _WIDE_COMMITS = 5, 200

_COLUMN_IDS = range(1, 11)
_SCHEMA = Schema(*(NestedField(i, f"c{i}" if i > 1 else "part", LongType()) for i in _COLUMN_IDS))
_SPEC = PartitionSpec(PartitionField(1, 1000, IdentityTransform(), "part"))
_DEFINITIONS = """from pathlib import Path

import dagster as dg


@dg.definitions
def defs():
    return dg.load_from_defs_folder(path_within_project=Path(__file__).parent)
"""


@dataclass(frozen=True, slots=True)
class Shape:
    """What a table was built with, against which the ticks are checked."""

    partitions: int
    files: int
    size_bytes: int

    @property
    def badness(self) -> float:
        # Every partition fits in one output.
        return (self.files - self.partitions) / self.size_bytes


def catalog_in(folder: Path) -> Catalog:
    return open_catalog(folder / "catalog.db", folder / "lake")


def build_fleet(folder: Path, tables: int) -> dict[str, Shape]:
    """Each has 5 to 9 commits of one file for each of 1 to 8 partitions, at one of 20 sizes."""
    catalog, chance, shapes = catalog_in(folder), random.Random(0), {}
    catalog.create_namespace("fleet")
    for number in range(tables):
        name = f"fleet.t{number:04}"
        partitions, commits = chance.randint(1, 8), chance.randint(5, 9)
        rows = 50 * chance.randint(1, 20)
        table = catalog.create_table(name, _SCHEMA, partition_spec=_SPEC)
        history = [
            [_linked(folder, table, part, rows) for part in range(partitions)]
            for _ in range(commits)
        ]
        commit_files(catalog, table, history)
        sizes = [file.entry.size_bytes for files in history for file in files]
        shapes[name] = Shape(partitions, len(sizes), sum(sizes))
    return shapes


def build_wide(folder: Path, partitions: int) -> dict[str, Shape]:
    """Every hundredth partition has one file more than the others."""
    catalog = catalog_in(folder)
    catalog.create_namespace("wide")
    table = catalog.create_table(WIDE, _SCHEMA, partition_spec=_SPEC)
    parts = [*range(partitions)] * WIDE_FILES_EACH + [*worst_of_wide(partitions)]

    def files_of(commit: int) -> Iterator[NewFile]:
        for part in parts[commit::_WIDE_COMMITS]:
            yield _described(f"{table.location()}/data/{uuid.uuid4()}.parquet", part, 2**20, 1000)

    commit_files(catalog, table, map(files_of, range(_WIDE_COMMITS)))
    return {WIDE: Shape(partitions, len(parts), len(parts) * 2**20)}


def worst_of_wide(partitions: int) -> range:
    return range(0, partitions, 100)


def add_partition(table: Table, part: int) -> int:
    """Five tiny files in a new partition, as a writer commits them. Returns their bytes."""
    rows = pa.table([[part]] * len(_COLUMN_IDS), schema=table.schema().as_arrow())
    paths = [Path(table.location(), "data", f"{uuid.uuid4()}.parquet") for _ in range(5)]
    paths[0].parent.mkdir(exist_ok=True)
    for path in paths:
        pq.write_table(rows, path)
    table.add_files(list(map(str, paths)), check_duplicate_files=False)
    return sum(path.stat().st_size for path in paths)


def write_project(folder: Path, name: str, pattern: str, properties: dict[str, str]) -> Path:
    """As `create-dagster` lays one out, with the sensors and maintenance on."""
    project = folder / name
    defs = project / "lakehouse" / "defs"
    (defs / "compaction").mkdir(parents=True)
    (defs / "__init__.py").touch()
    (defs.parent / "__init__.py").touch()
    (defs.parent / "definitions.py").write_text(_DEFINITIONS)
    (project / "pyproject.toml").write_text(
        '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "lakehouse"\n'
    )
    attributes = {
        "catalog": CATALOG,
        "catalog_properties": {**catalog_in(folder).properties, **properties},
        "tables": [pattern],
        "start_sensors": True,
        "maintenance": {"expire": True, "remove_orphans": True},
    }
    component = {"type": "compaction_assets.CompactionComponent", "attributes": attributes}
    (defs / "compaction" / "defs.yaml").write_text(yaml.safe_dump(component))
    (project / "home").mkdir()
    (project / "home" / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
    return project


def _linked(folder: Path, table: Table, part: int, rows: int) -> NewFile:
    original = folder / "originals" / f"{part}-{rows}.parquet"
    if not original.exists():
        original.parent.mkdir(exist_ok=True)
        columns = [[part] * rows, *[range(rows)] * (len(_COLUMN_IDS) - 1)]
        pq.write_table(pa.table(columns, schema=table.schema().as_arrow()), original)
    link = Path(table.location(), "data", f"{uuid.uuid4()}.parquet")
    link.parent.mkdir(exist_ok=True)
    os.link(original, link)
    return _described(str(link), part, original.stat().st_size, rows)


def _described(location: str, part: int, size_bytes: int, rows: int) -> NewFile:
    # Every column has its metrics, as in real manifests, which a reader has to step over.
    metrics = Metrics(
        column_sizes=dict.fromkeys(_COLUMN_IDS, size_bytes // len(_COLUMN_IDS)),
        value_counts=dict.fromkeys(_COLUMN_IDS, rows),
        null_value_counts=dict.fromkeys(_COLUMN_IDS, 0),
        lower_bounds=dict.fromkeys(_COLUMN_IDS, bytes(8)),
        upper_bounds=dict.fromkeys(_COLUMN_IDS, (part + rows).to_bytes(8, "little")),
        split_offsets=[4],
    )
    return NewFile(Entry("", location, size_bytes, rows, 0, (part,), -1, None), metrics)
