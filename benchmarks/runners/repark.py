import sqlite3
from contextlib import closing
from pathlib import Path

from repark import ReparkSession

from benchmarks.runners.job import TABLE, Job

job = Job.from_argv()
session = ReparkSession.builder.getOrCreate()
session.register_memory_catalog("c", job.warehouse)
session.sql("CREATE NAMESPACE c.db").collect()
session.sql(
    f"CALL c.system.register_table(table => '{TABLE}', metadata_file => '{job.metadata_location}')"
).collect()
with job.timed_call():
    session.sql(f"CALL c.system.rewrite_data_files(table => '{TABLE}')").collect()

# It committed to a catalog in memory, so publish its result where the row check looks.
versions = Path(job.metadata_location).parent.glob("*.metadata.json")
newest = max(versions, key=lambda path: path.stat().st_mtime_ns)
with closing(sqlite3.connect(job.catalog_file)) as database, database:
    database.execute("UPDATE iceberg_tables SET metadata_location = ?", [str(newest)])
