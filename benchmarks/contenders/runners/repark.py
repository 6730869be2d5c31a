import os
import sqlite3
from contextlib import closing

from repark import ReparkSession

from benchmarks.contenders.runners.job import TABLE, Job

job = Job.from_argv()
if job.storage:
    # Its catalog in memory takes no properties.
    os.environ.update(
        AWS_ENDPOINT_URL=job.storage["s3.endpoint"],
        AWS_REGION=job.storage["s3.region"],
        AWS_ACCESS_KEY_ID=job.storage["s3.access-key-id"],
        AWS_SECRET_ACCESS_KEY=job.storage["s3.secret-access-key"],
    )
session = ReparkSession.builder.getOrCreate()
session.register_memory_catalog("c", job.warehouse)
session.sql("CREATE NAMESPACE c.db").collect()
session.sql(
    f"CALL c.system.register_table(table => '{TABLE}', metadata_file => '{job.metadata_location}')"
).collect()
with job.timed_call():
    session.sql(f"CALL c.system.rewrite_data_files(table => '{TABLE}')").collect()

# It committed to a catalog in memory, so publish its result where the row check looks.
log = session.sql(f"SELECT file FROM c.{TABLE}.metadata_log_entries ORDER BY timestamp").collect()
newest = log[-1][0]
with closing(sqlite3.connect(job.catalog_file)) as database, database:
    database.execute("UPDATE iceberg_tables SET metadata_location = ?", [newest])
