"""A Spark in a process of its own, which stays up and times each statement it is given."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from benchmarks.contenders.registry import SPARK
from compaction_assets_tests.kit import ROOT, SetupError

# From a statement to its seconds and rows.
Sql = Callable[[str], tuple[float, list[Any]]]


@contextmanager
def warm_spark(catalog_file: Path, warehouse: Path | str) -> Iterator[Sql]:
    command = [
        SPARK.install(),
        "-m",
        "benchmarks.contenders.runners.spark_sql",
        catalog_file,
        warehouse,
    ]
    pipe = subprocess.PIPE
    with (
        NamedTemporaryFile() as log,
        subprocess.Popen(
            command, cwd=ROOT, stdin=pipe, stdout=pipe, stderr=log, text=True
        ) as spark,
    ):

        def sql(statement: str) -> tuple[float, list[Any]]:
            print(statement, file=spark.stdin, flush=True)
            if not (answer := spark.stdout.readline()):
                errors = Path(log.name).read_text()[-2000:]
                raise SetupError(f"Spark could not run {statement}:\n{errors}")
            return tuple(json.loads(answer))

        yield sql
