import json
from pathlib import Path

import psutil

from benchmarks.runners.job import TABLE, Job
from benchmarks.spark import spark_session

job = Job.from_argv()
# Java's fallback is gzip, which would slow it for no fault of its own.
settings = {"spark.sql.iceberg.compression-codec": "zstd"}
rewrite = f"CALL default.system.rewrite_data_files(table => '{TABLE}')"

with spark_session(Path(job.catalog_file), Path(job.warehouse), settings) as spark:
    if job.options.get("warm"):
        fragmented = json.loads(Path(job.metadata_location).read_text())["current-snapshot-id"]
        spark.sql(rewrite).collect()
        spark.sql(f"CALL default.system.rollback_to_snapshot('{TABLE}', {fragmented})").collect()

    jvm = psutil.Process(spark.sparkContext._gateway.proc.pid)
    with job.timed_call(cpu_clock=lambda: jvm.cpu_times().user + jvm.cpu_times().system):
        spark.sql(rewrite).collect()
