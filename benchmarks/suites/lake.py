"""`health`, and a `run` with nothing to do, on many tables and on ten times as many.

Each table has three commits to two partitions. All but the first are copies of its metadata.
"""

import json
import sqlite3
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

import pyarrow as pa
import yaml

from benchmarks.results import Figure
from benchmarks.usage import output_and_usage
from compaction_assets_tests.kit.clients import open_catalog

_MIB = 2**20
_COMMAND = [sys.executable, "-c", "from compaction_assets.cli import main; main()"]
_CASES = {
    "health": (["health"], 15, "healthy"),
    "An idle run": (["run"], 20, "idle"),
    "An idle run with expiry": (["run", "--expire"], 20, "idle"),
}


def measure_lake(tables: int, repeats: int, log: Callable[[str], None]) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="lake-benchmark-") as scratch:
        configs = {
            count: _build(Path(scratch, str(count)), count) for count in (tables, 10 * tables)
        }
        for name, (words, most_seconds, status) in _CASES.items():
            log(f"lake: {name}")
            (few, _), (many, peak) = (
                _measured([*words, "--config", config], {status: count}, times)
                for (count, config), times in zip(configs.items(), (repeats, 1), strict=True)
            )
            yield Figure(
                f"{name}, {tables:,} tables",
                f"{few:.1f} s",
                f"under {most_seconds} s",
                few < most_seconds,
            )
            yield Figure(
                f"{name}, {10 * tables:,} tables",
                f"{many:.1f} s ({many / few:.1f}x), {peak / _MIB:.0f} MiB",
                "at most 12x, inside 512 MiB",
                many <= 12 * few and peak <= 512 * _MIB,
            )


def _measured(words: list[str], statuses: dict[str, int], repeats: int) -> tuple[float, float]:
    runs = [output_and_usage([*_COMMAND, *words, "--json"]) for _ in range(repeats)]
    for printed, _ in runs:
        found = {status: n for status, n in json.loads(printed)["statuses"].items() if n}
        assert found == statuses, found
    usages = [usage for _, usage in runs]
    return median(u["process_seconds"] for u in usages), max(u["peak_rss_bytes"] for u in usages)


def _build(folder: Path, tables: int) -> str:
    """Returns the path of the settings. The copies share manifests, which no idle run changes."""
    folder.mkdir()
    catalog = open_catalog(folder / "catalog.db", folder / "lake")
    catalog.create_namespace("db")
    rows = pa.table({"part": [0, 1] * 50, **{f"c{n}": range(100) for n in range(9)}})
    first = catalog.create_table("db.t0", rows.schema)
    with first.update_spec() as spec:
        spec.add_identity("part")
    for _ in range(3):
        first.append(rows)
    metadata, entries = json.loads(Path(first.metadata_location).read_text()), []
    for number in range(1, tables):
        (own := folder / "lake" / "db" / f"t{number}" / "metadata").mkdir(parents=True)
        copy = metadata | {"location": str(own.parent), "table-uuid": str(uuid.uuid4())}
        (path := own / "00004.metadata.json").write_text(json.dumps(copy))
        entries.append((f"t{number}", str(path)))
    with closing(sqlite3.connect(folder / "catalog.db")) as database, database:
        columns = "catalog_name, table_namespace, table_name, metadata_location"
        database.executemany(
            f"INSERT INTO iceberg_tables ({columns}) VALUES ('default', 'db', ?, ?)", entries
        )
    settings = {"catalog_properties": dict(catalog.properties), "tables": ["db.*"]}
    (config := folder / "lake.yaml").write_text(yaml.safe_dump(settings))
    return str(config)
