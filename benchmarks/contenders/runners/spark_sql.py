"""One warm Spark: `spark_sql CATALOG_FILE WAREHOUSE`. Answers each line of SQL with one of JSON."""

import json
import sys
import time
from pathlib import Path

from compaction_assets_tests.kit.servers.spark import PEER_ICEBERG, spark_session

with spark_session(*map(Path, sys.argv[1:]), {}, PEER_ICEBERG) as spark:
    for statement in sys.stdin:
        started = time.perf_counter()
        rows = spark.sql(statement).collect()
        print(json.dumps([time.perf_counter() - started, rows]), flush=True)
