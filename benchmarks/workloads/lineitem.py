"""TPC-H's `lineitem`, from the generator that PyPI's `tpchgen-cli` holds (Apache-2.0).

The rows follow the TPC's specification. No figure measured on them is a TPC-H result.
"""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog import Catalog

from benchmarks.workloads.rows import append_all
from compaction_assets_tests.kit import SetupError
from compaction_assets_tests.kit.environments import Environment

_GENERATOR = Environment(name="tpchgen", requirements=("tpchgen-cli==4.0.0",))
_MONEY = pa.decimal128(15, 2)
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(["l_orderkey", "l_partkey", "l_suppkey"], pa.int64()),
        "l_linenumber": pa.int32(),
        **dict.fromkeys(["l_quantity", "l_extendedprice", "l_discount", "l_tax"], _MONEY),
        **dict.fromkeys(["l_returnflag", "l_linestatus"], pa.string()),
        **dict.fromkeys(["l_shipdate", "l_commitdate", "l_receiptdate"], pa.date32()),
        **dict.fromkeys(["l_shipinstruct", "l_shipmode", "l_comment"], pa.string()),
    }
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Lineitem:
    """Appended in the order of `l_orderkey`. Each append adds a file for each return flag."""

    name: str
    scale: float
    rows_per_append: int

    schema = _SCHEMA
    partition_by = "l_returnflag"

    def build(self, catalog: Catalog) -> None:
        append_all(catalog, self)

    def batches(self) -> Iterator[pa.Table]:
        program = _GENERATOR.install().with_name("tpchgen-cli")
        with TemporaryDirectory() as folder:
            options = ["--tables=lineitem", f"--scale-factor={self.scale}", "--output-dir", folder]
            done = subprocess.run([program, "parquet", *options], capture_output=True, text=True)
            if done.returncode:
                raise SetupError(f"Could not generate {self.name}:\n{done.stderr}")
            with pq.ParquetFile(Path(folder, "lineitem.parquet")) as file:
                for batch in file.iter_batches(self.rows_per_append):
                    yield pa.table(batch).cast(self.schema)
