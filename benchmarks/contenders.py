"""Who is measured. A new peer is an entry here and a script in `runners`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.environments import Environment
from benchmarks.spark import fetch_jars


@dataclass(frozen=True, slots=True, kw_only=True)
class Contender:
    name: str
    runner: str
    options: dict[str, Any] = field(default_factory=dict)
    # None is the environment that the harness runs in.
    environment: Environment | None = None
    fetch_tools: Callable[[], object] | None = None
    needs_rest: bool = False
    # A process that warms up first does the work twice, so only its call can be compared.
    call_only: bool = False

    def install(self) -> Path:
        """Set up whatever is missing, and return the interpreter for the runner."""
        if self.fetch_tools:
            self.fetch_tools()
        return self.environment.install() if self.environment else Path(sys.executable)


OURS = Contender(name="compaction-assets", runner="ours")

_SPARK = Contender(
    name="spark",
    runner="spark",
    environment=Environment(name="spark", requirements=("pyspark==3.5.10", "psutil")),
    fetch_tools=fetch_jars,
)

PEERS = {
    peer.name: peer
    for peer in (
        Contender(
            name="zamboni",
            runner="zamboni",
            environment=Environment(name="zamboni", requirements=("iceberg-zamboni==0.7.0",)),
        ),
        Contender(
            name="iceberg-compaction",
            runner="iceberg_compaction",
            environment=Environment(
                name="iceberg-compaction", requirements=("iceberg-compaction==202604.9.0rc0",)
            ),
            needs_rest=True,
        ),
        Contender(
            name="repark",
            runner="repark",
            environment=Environment(
                name="repark", requirements=("repark==1.5.5",), min_python=(3, 12)
            ),
        ),
        Contender(
            name="pyiceberg",
            runner="pyiceberg",
            environment=Environment(
                name="pyiceberg", requirements=("pyiceberg[pyarrow,sql-sqlite]==0.12.0",)
            ),
        ),
        _SPARK,
        replace(_SPARK, name="spark-warm", options={"warm": True}, call_only=True),
    )
}


def ours_with_concurrency(limit: int) -> Contender:
    return replace(OURS, name=f"concurrency-{limit}", options={"max_concurrent_groups": limit})
