"""A table whose files come from Iceberg Java, with its page sizes and encodings."""

import subprocess
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq
from pyiceberg.catalog import Catalog

from benchmarks.contenders.registry import SPARK
from benchmarks.contenders.runners.job import TABLE
from benchmarks.workloads.rows import Appended, create_table
from compaction_assets_tests.kit import ROOT, SetupError
from compaction_assets_tests.kit.servers.spark import PEER_ICEBERG


@dataclass(frozen=True, slots=True, kw_only=True)
class SparkWritten:
    """The rows and files of `like`, written by one Spark job."""

    name: str
    like: Appended
    # In the cache key, since another release may write other pages.
    iceberg: str = field(default=PEER_ICEBERG, init=False)

    def build(self, catalog: Catalog) -> None:
        create_table(catalog, self.like.schema, self.like.partition_by)
        wanted = 0
        catalog_file = catalog.properties["uri"].removeprefix("sqlite:///")
        with TemporaryDirectory() as folder:
            for number, rows in enumerate(self.like.batches()):
                path = f"{folder}/{number}.parquet"
                pq.write_table(rows, path, compression="none", use_dictionary=False)
                wanted += len(rows[self.like.partition_by].unique())
            script = [SPARK.install(), "-m", "benchmarks.contenders.runners.spark_load"]
            done = subprocess.run(
                [*script, catalog_file, catalog.properties["warehouse"], folder],
                cwd=ROOT,
                capture_output=True,
                text=True,
            )
        if done.returncode:
            raise SetupError(f"Spark could not write {self.name}:\n{done.stderr[-2000:]}")
        files = int(catalog.load_table(TABLE).current_snapshot().summary["total-data-files"])
        if files != wanted:
            raise SetupError(f"Spark wrote {self.name} as {files:,} files, not {wanted:,}.")
