"""Engines that query a folder of Parquet files, each with its default settings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

# From SQL over the table `t` to its rows.
Query = Callable[[str], pa.Table]


@contextmanager
def _duckdb(folder: Path) -> Iterator[Query]:
    with duckdb.connect() as database:
        database.read_parquet(str(folder / "*.parquet")).create_view("t")
        yield lambda sql: database.sql(sql).to_arrow_table()


@contextmanager
def _datafusion(folder: Path) -> Iterator[Query]:
    # Imported here, since no other command needs it.
    from datafusion import SessionContext

    context = SessionContext()
    context.register_parquet("t", str(folder))
    yield lambda sql: context.sql(sql).to_arrow_table()


READERS = {"DuckDB": _duckdb, "DataFusion": _datafusion}
