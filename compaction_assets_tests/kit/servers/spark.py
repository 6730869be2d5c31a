"""Start Spark with Iceberg Java on a SQLite catalog."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from compaction_assets_tests.kit import SetupError
from compaction_assets_tests.kit.servers import maven

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# The tests stay on the older release, whose vectorized reader is the stricter judge.
TESTED_ICEBERG = "1.10.2"
PEER_ICEBERG = "1.12.0"


def fetch_jars(iceberg: str = TESTED_ICEBERG) -> list[Path]:
    """Return the jars that Spark needs, having Maven copy in any that are not cached."""
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise SetupError("Spark needs Java 17: put `java` on PATH, or set JAVA_HOME.")
    return [
        fetch_jar(f"org.apache.iceberg:iceberg-spark-runtime-3.5_2.12:{iceberg}"),
        fetch_jar("org.xerial:sqlite-jdbc:3.50.3.0"),
        # Spark's own is too old for Iceberg's reader of variants.
        fetch_jar("org.apache.commons:commons-lang3:3.17.0"),
    ]


def fetch_jar(artifact: str) -> Path:
    _, name, version = artifact.split(":")
    jar = maven.JARS / f"{name}-{version}.jar"
    options = f"-Dartifact={artifact}", f"-DoutputDirectory={jar.parent}"
    maven.fetch(jar.name, jar, "dependency:copy", *options)
    return jar


@contextmanager
def spark_session(
    catalog_file: Path, warehouse: Path, settings: Mapping[str, str], iceberg: str = TESTED_ICEBERG
) -> Iterator["SparkSession"]:
    """Run a local Spark whose catalog `default` is pyiceberg's SQL catalog of the same name."""
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    catalog = "spark.sql.catalog.default"
    conf = {
        "spark.master": "local[*]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": os.pathsep.join(map(str, fetch_jars(iceberg))),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": str(warehouse),
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.defaultCatalog": "default",
        catalog: "org.apache.iceberg.spark.SparkCatalog",
        f"{catalog}.type": "jdbc",
        f"{catalog}.uri": f"jdbc:sqlite:{catalog_file}",
        f"{catalog}.warehouse": str(warehouse),
        f"{catalog}.jdbc.schema-version": "V1",
        # pyiceberg has made them, and Java's check leaves a cursor open that locks the file.
        f"{catalog}.jdbc.init-catalog-tables": "false",
        # Other processes commit to these tables.
        f"{catalog}.cache-enabled": "false",
        **settings,
    }
    spark = SparkSession.builder.config(map=conf).getOrCreate()
    jvm = SparkContext._gateway.proc
    try:
        yield spark
    finally:
        spark.stop()
        # The JVM ends with its input. Only a child that was waited for counts in our usage.
        jvm.stdin.close()
        jvm.wait()
