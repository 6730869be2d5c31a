"""A folder of small Parquet files whose rows are counted ids."""

from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MONTH_AND_TABLE = r"(\d{6})\d{2}_\d{4}_(.+)\.parquet"


class Archive:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.written: list[int] = []
        path.mkdir(parents=True, exist_ok=True)

    def add(self, *names: str, kb: int = 0, **columns) -> list[int]:
        """A file of two rows under each name, `kb` larger than it need be. Returns their ids."""
        first = len(self.written)
        for name in names:
            ids = [len(self.written), len(self.written) + 1]
            random = np.random.default_rng(ids[0])
            rows = {"id": ids, "padding": [random.bytes(kb * 500) for _ in ids]}
            rows |= {column: [value] * 2 for column, value in columns.items()}
            file = self.path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table(rows), file, write_statistics=False, store_schema=False)
            self.written += ids
        return self.written[first:]

    def add_many(self, count: int, folder: str = ".", **shape) -> list[int]:
        first = len(self.written) // 2
        return self.add(*(f"{folder}/in-{first + n:03}.parquet" for n in range(count)), **shape)

    def names(self) -> list[str]:
        """Of every file, hidden or not."""
        files = (path for path in self.path.rglob("*") if path.is_file())
        return sorted(str(path.relative_to(self.path)) for path in files)

    def ids_in(self, name: str) -> list[int]:
        return pq.ParquetFile(self.path / name).read(["id"])["id"].to_pylist()

    def ids(self, glob: str = "**/*.parquet") -> list[int]:
        """As DuckDB reads them, sorted."""
        query = "SELECT id FROM read_parquet(?, union_by_name = true, hive_partitioning = false)"
        return sorted(id for (id,) in duckdb.execute(query, [f"{self.path}/{glob}"]).fetchall())

    def state(self) -> dict[Path, tuple[int, int]]:
        """Differs after any write, even of a file that is gone again."""
        paths = [self.path, *self.path.rglob("*")]
        return {path: (path.lstat().st_ino, path.lstat().st_mtime_ns) for path in paths}
