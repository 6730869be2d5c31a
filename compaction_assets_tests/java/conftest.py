import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import RestCatalog

from compaction_assets_tests.java.judge import Judge
from compaction_assets_tests.java.scenarios import SparkTable
from compaction_assets_tests.kit.clients import open_catalog
from compaction_assets_tests.kit.servers.rest_catalog import java_rest_catalog
from compaction_assets_tests.kit.servers.spark import spark_session

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"

SETTINGS = {
    "spark.sql.iceberg.vectorization.enabled": "true",
    "spark.sql.session.timeZone": "UTC",
    # Plain Parquet files here use Iceberg's calendar, also for very old dates.
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.int96RebaseModeInWrite": "CORRECTED",
    # Counts and extremes must come from the rows, not from the metrics under test.
    "spark.sql.iceberg.aggregate-push-down.enabled": "false",
    # The tables are tiny, so compiling and shuffling would be most of the time.
    "spark.driver.extraJavaOptions": (
        "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms1g -XX:ReservedCodeCacheSize=240m"
    ),
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.shuffle.partitions": "1",
}


@pytest.fixture(scope="session")
def java_folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("java")


@pytest.fixture(scope="session")
def shared_catalog(java_folder: Path) -> Catalog:
    catalog = open_catalog(java_folder / "catalog.db", java_folder / "warehouse")
    catalog.create_namespace("db")
    catalog.create_namespace("corpus")
    return catalog


@pytest.fixture(scope="session")
def java(java_folder: Path, shared_catalog: Catalog) -> Iterator[Judge]:
    with spark_session(java_folder / "catalog.db", java_folder / "warehouse", SETTINGS) as spark:
        yield Judge(spark)


@pytest.fixture(scope="session")
def rest(java: Judge, java_folder: Path) -> Iterator[Catalog]:
    with java_rest_catalog(java_folder / "rest.db", java_folder / "rest") as uri:
        java.spark.conf.set("spark.sql.catalog.rest", "org.apache.iceberg.spark.SparkCatalog")
        for key, value in {"type": "rest", "uri": uri, "cache-enabled": "false"}.items():
            java.spark.conf.set(f"spark.sql.catalog.rest.{key}", value)
        catalog = RestCatalog("rest", uri=uri)
        catalog.create_namespace("db")
        yield catalog


@pytest.fixture
def table(java: Judge, request: pytest.FixtureRequest, tmp_path: Path) -> SparkTable:
    return SparkTable(java, "db." + re.sub(r"\W", "_", request.node.name), tmp_path)
