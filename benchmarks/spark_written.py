"""A table whose files come from Iceberg Java, with its page sizes and encodings."""

import subprocess
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq
from pyiceberg.catalog import Catalog

from benchmarks import ROOT, SetupError
from benchmarks.appends import Appends
from benchmarks.contenders import SPARK
from benchmarks.rows import create_table
from benchmarks.runners.job import TABLE


@dataclass(frozen=True, slots=True, kw_only=True)
class SparkWritten:
    """The rows and files of `like`, written by one Spark job."""

    name: str
    like: Appends

    def build(self, catalog: Catalog) -> None:
        create_table(catalog)
        catalog_file = catalog.properties["uri"].removeprefix("sqlite:///")
        with TemporaryDirectory() as folder:
            for number, rows in enumerate(self.like.batches()):
                path = f"{folder}/{number}.parquet"
                pq.write_table(rows, path, compression="none", use_dictionary=False)
            script = [SPARK.install(), "-m", "benchmarks.runners.spark_load"]
            done = subprocess.run(
                [*script, catalog_file, catalog.properties["warehouse"], folder],
                cwd=ROOT,
                capture_output=True,
                text=True,
            )
        if done.returncode:
            raise SetupError(f"Spark could not write {self.name}:\n{done.stderr[-2000:]}")
        files = int(catalog.load_table(TABLE).current_snapshot().summary["total-data-files"])
        if files != (wanted := self.like.appends * self.like.partitions):
            raise SetupError(f"Spark wrote {self.name} as {files:,} files, not {wanted:,}.")
