"""What the harness asks of a runner, and how the runner answers."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog

TABLE = "db.t"


def open_catalog(catalog_file: Path | str, warehouse: Path | str) -> "Catalog":
    from pyiceberg.catalog.sql import SqlCatalog

    return SqlCatalog("default", uri=f"sqlite:///{catalog_file}", warehouse=str(warehouse))


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    catalog_file: str
    warehouse: str
    metadata_location: str
    rest_uri: str | None
    options: dict[str, Any]
    timing_file: str

    @classmethod
    def from_argv(cls) -> "Job":
        return cls(**json.loads(sys.argv[1]))

    def catalog(self) -> "Catalog":
        return open_catalog(self.catalog_file, self.warehouse)

    @contextmanager
    def timed_call(self, cpu_clock: Callable[[], float] = time.process_time) -> Iterator[None]:
        """Time the compaction itself, apart from imports and start-up."""
        cpu, wall = cpu_clock(), time.perf_counter()
        yield
        timing = {
            "call_seconds": time.perf_counter() - wall,
            "call_cpu_seconds": cpu_clock() - cpu,
        }
        Path(self.timing_file).write_text(json.dumps(timing))
