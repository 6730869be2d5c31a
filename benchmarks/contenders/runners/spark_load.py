"""No contender: appends a folder of Parquet files. `spark_load CATALOG_FILE WAREHOUSE FOLDER`."""

import sys
from pathlib import Path

from benchmarks.contenders.runners.job import TABLE
from compaction_assets_tests.kit.servers.spark import PEER_ICEBERG, spark_session

catalog_file, warehouse, folder = sys.argv[1:]
settings = {
    "spark.sql.iceberg.compression-codec": "zstd",
    # One task for each input and no shuffle, so each input gives one file in each partition.
    "spark.sql.files.maxPartitionBytes": "1g",
    "spark.sql.files.openCostInBytes": "1g",
    "spark.sql.iceberg.distribution-mode": "none",
}
with spark_session(Path(catalog_file), Path(warehouse), settings, PEER_ICEBERG) as spark:
    spark.read.parquet(folder).writeTo(TABLE).option("fanout-enabled", "true").append()
