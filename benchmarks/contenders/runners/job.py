"""What the harness asks of a runner, and how the runner answers."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compaction_assets_tests.kit.clients import open_catalog

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog

TABLE = "db.t"


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    catalog_file: str
    warehouse: str
    # Iceberg's properties for S3, or none on a local disk.
    storage: dict[str, str]
    metadata_location: str
    rest_uri: str | None
    options: dict[str, Any]
    # By the table's sort order.
    sort: bool
    timing_file: str

    @classmethod
    def from_argv(cls) -> "Job":
        return cls(**json.loads(sys.argv[1]))

    def catalog(self) -> "Catalog":
        return open_catalog(self.catalog_file, self.warehouse, **self.storage)

    def catalog_properties(self) -> dict[str, str]:
        uri = f"sqlite:///{self.catalog_file}"
        return {"type": "sql", "uri": uri, "warehouse": self.warehouse, **self.storage}

    def timed_command(self, program: str, *arguments: str, **variables: str) -> None:
        """Time a program of this environment from start to exit, as the call."""
        command = [Path(sys.executable).with_name(program), *arguments]
        with self.timed_call(
            cpu_clock=lambda: os.times().children_user + os.times().children_system
        ):
            subprocess.run(command, env=os.environ | variables, check=True)

    @contextmanager
    def timed_call(
        self, cpu_clock: Callable[[], float] = time.process_time
    ) -> Iterator[dict[str, float]]:
        """Time the compaction itself, apart from imports and start-up.

        Figures that are put in what this yields are reported with the times.
        """
        figures: dict[str, float] = {}
        cpu, wall = cpu_clock(), time.perf_counter()
        yield figures
        timing = {
            "call_seconds": time.perf_counter() - wall,
            "call_cpu_seconds": cpu_clock() - cpu,
        }
        Path(self.timing_file).write_text(json.dumps(timing | figures))
