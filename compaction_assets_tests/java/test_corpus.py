"""Tables written by Iceberg Java ahead of time, each with the rows that Java read from it.

The corpus is not part of the project. These tests are skipped where it is absent.
"""

import json
import tarfile
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog import Catalog
from pyiceberg.table import Table

from compaction_assets import Policy, compact, load_table, plan
from compaction_assets_tests.java.judge import Judge, assert_same_rows
from compaction_assets_tests.java.records import read_records, render

ARCHIVE = Path(__file__).resolve().parents[3] / "shared" / "corpus" / "java-tables.tar.gz"
# The tables' metadata holds absolute locations under this folder.
ROOT = Path("/tmp/iceberg-corpus")
REWRITE_ALL = Policy(rewrite_all=True)

pytestmark = [
    pytest.mark.java,
    pytest.mark.skipif(not ARCHIVE.exists(), reason=f"there is no corpus at {ARCHIVE}"),
]


def _read_cases() -> dict[str, dict[str, Any]]:
    if not ARCHIVE.exists():
        return {}
    with tarfile.open(ARCHIVE) as archive:
        cases = json.load(archive.extractfile(f"{ROOT.name}/cases.json"))
    return {case["name"]: case for case in cases}


CASES = _read_cases()
WITH_OWN_TEST = ["v2_all_types", "mixed_formats", "v3_variant"]
PLAIN = [name for name in CASES if name not in WITH_OWN_TEST]


@pytest.fixture(scope="module", autouse=True)
def _unpacked() -> None:
    # Compaction only adds files, so those of an earlier run are still as they were packed.
    with tarfile.open(ARCHIVE) as archive:
        missing = [member for member in archive if not (ROOT.parent / member.name).exists()]
        archive.extractall(ROOT.parent, members=missing, filter="data")


def _register(catalog: Catalog, name: str) -> Table:
    return catalog.register_table(("corpus", name), str(ROOT / CASES[name]["metadata"]))


def _parquet(relative_path: str) -> str:
    return f"parquet.`{ROOT / relative_path}`"


@pytest.mark.parametrize("name", PLAIN)
def test_java_reads_the_expected_rows(java: Judge, shared_catalog: Catalog, name: str) -> None:
    table, case = _register(shared_catalog, name), CASES[name]
    # Not from a scan, which Java cannot plan while a delete's key is a dropped column.
    before = {path for (path,) in java.sql(f"SELECT file_path FROM corpus.{name}.data_files")}

    compact(table, REWRITE_ALL)

    after = java.data_files(f"corpus.{name}")
    assert after.keys().isdisjoint(before)
    assert len(after) == case["partitions"]
    assert not java.delete_files(f"corpus.{name}")
    expected = _parquet(case["expected"])
    if case["format_version"] == 3:
        assert_same_rows(java.lineage(f"corpus.{name}"), java.rows(expected), name)
        columns = java.spark.table(f"corpus.{name}").columns
        expected = f"(SELECT {', '.join(columns)} FROM {expected})"
    java.assert_reads(f"corpus.{name}", java.expect(expected))
    for ref, path in case["refs"].items():
        found = java.rows(f"corpus.{name} VERSION AS OF '{ref}'")
        assert_same_rows(found, java.rows(_parquet(path)), ref)


def test_java_reads_types_that_spark_lacks(java: Judge, shared_catalog: Catalog) -> None:
    table, name = _register(shared_catalog, "v2_all_types"), "corpus.v2_all_types"
    # Spark cannot read this table's expected rows either, so ask Java before and after.
    records = read_records(java, name)
    assert len(records) == CASES["v2_all_types"]["rows"]

    compact(table, REWRITE_ALL)

    assert java.table(name).currentSnapshot().summary()["total-data-files"] == "1"
    assert_same_rows(render(java, read_records(java, name)), render(java, records), name)
    for column in java.table(name).schema().columns().toArray():
        if column.type().typeId().name() not in ("TIME", "FIXED"):
            continue
        values = [_literal(record.getField(column.name())) for record in records]
        present = [value for value in values if value is not None]
        for end in (min(present), max(present)):
            found = read_records(java, name, equal_to=(column.name(), end))
            assert len(found) == values.count(end), f"{column.name()} = {end!r}"


def _literal(value: Any) -> Any:
    return value.toString() if hasattr(value, "toString") else value


def test_orc_and_avro_files_are_left_alone(java: Judge, shared_catalog: Catalog) -> None:
    table, name = _register(shared_catalog, "mixed_formats"), "corpus.mixed_formats"
    before = java.data_files(name)
    others = {path: kind for path, kind in before.items() if kind != "PARQUET"}
    assert set(others.values()) == {"ORC", "AVRO"}

    compact(table, REWRITE_ALL)

    after = java.data_files(name)
    assert others.items() <= after.items()
    assert len(after) < len(before)
    java.assert_reads(name, java.expect(_parquet(CASES["mixed_formats"]["expected"])))


@pytest.mark.parametrize("name", [*PLAIN, "mixed_formats"])
def test_every_table_ends_in_its_current_spec_as_parquet(
    java: Judge, shared_catalog: Catalog, name: str
) -> None:
    case, moved = CASES[name], f"corpus.{name}_moved"
    table = shared_catalog.register_table(moved, str(ROOT / case["metadata"]))
    options = {"repartition": True, "convert_formats": True}

    compact(table, Policy(**options))

    found = java.sql(f"SELECT DISTINCT spec_id, file_format FROM {moved}.data_files")
    assert [tuple(row) for row in found] == [(table.spec().spec_id, "PARQUET")]
    expected = _parquet(case["expected"])
    if case["format_version"] == 3:
        assert_same_rows(java.lineage(moved), java.rows(expected), name)
    elif name in ("partition_evolution", "mixed_formats"):
        java.assert_reads(moved, java.expect(expected))
    else:
        assert_same_rows(java.rows(moved), java.rows(expected), name)
    assert not plan(table, Policy(**options)).groups


def test_java_reads_the_same_variants(java: Judge, shared_catalog: Catalog) -> None:
    def variants() -> list[str]:
        return sorted(record.toString() for record in read_records(java, name))

    name, case = "corpus.documents", CASES["v3_variant"]
    util = java.spark._jvm.org.apache.iceberg.spark.Spark3Util
    identifiers = java.spark._jvm.org.apache.iceberg.catalog.TableIdentifier
    util.loadIcebergCatalog(java.spark._jsparkSession, "default").registerTable(
        identifiers.parse(name), str(ROOT / case["metadata"])
    )
    before = variants()

    compact(load_table(shared_catalog, name))

    [path] = java.data_files(name)
    assert (variants(), len(before)) == (before, case["rows"])
    stored, expected = (
        pq.ParquetFile(p).read().to_pylist() for p in (path, ROOT / case["expected"])
    )
    assert sorted(map(repr, stored)) == sorted(map(repr, expected))
