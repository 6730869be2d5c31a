import os
from pathlib import Path

import psutil

from benchmarks.contenders.runners.job import TABLE, Job
from benchmarks.contenders.spark_s3 import fetch_jars_with_s3
from compaction_assets_tests.kit.servers.spark import PEER_ICEBERG, spark_session

job = Job.from_argv()
# Java's fallback is gzip, which would slow it for no fault of its own.
settings = {"spark.sql.iceberg.compression-codec": "zstd"}
if job.storage:
    catalog = {"io-impl": "org.apache.iceberg.aws.s3.S3FileIO", "warehouse": job.warehouse}
    settings |= {
        f"spark.sql.catalog.default.{name}": value
        for name, value in (catalog | job.storage).items()
    }
    settings["spark.driver.extraClassPath"] = os.pathsep.join(map(str, fetch_jars_with_s3()))
    settings["spark.sql.warehouse.dir"] = str(Path(job.timing_file).parent)
strategy = "sort" if job.sort else "binpack"
rewrite = f"CALL default.system.rewrite_data_files(table => '{TABLE}', strategy => '{strategy}')"

with spark_session(Path(job.catalog_file), Path(job.warehouse), settings, PEER_ICEBERG) as spark:
    if job.options.get("warm"):
        fragmented = spark.sql(f"SELECT snapshot_id FROM {TABLE}.refs").first().snapshot_id
        spark.sql(rewrite).collect()
        spark.sql(f"CALL default.system.rollback_to_snapshot('{TABLE}', {fragmented})").collect()

    jvm = psutil.Process(spark.sparkContext._gateway.proc.pid)
    with job.timed_call(cpu_clock=lambda: jvm.cpu_times().user + jvm.cpu_times().system):
        spark.sql(rewrite).collect()
