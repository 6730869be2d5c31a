"""Who is measured. A new peer is an entry here and a script in `runners`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from benchmarks.contenders.compile_cache import fill_compile_cache
from benchmarks.contenders.go_program import GoProgram
from benchmarks.contenders.spark_s3 import fetch_jars_with_s3
from compaction_assets_tests.kit.environments import Environment
from compaction_assets_tests.kit.servers.spark import PEER_ICEBERG, fetch_jars


@dataclass(frozen=True, slots=True, kw_only=True)
class Contender:
    name: str
    runner: str
    # Only a fault of ours fails the benchmark, and only a peer is ever timed out.
    role: Literal["ours", "peer", "copy"] = "peer"
    options: dict[str, Any] = field(default_factory=dict)
    # None is the environment that the harness runs in.
    environment: Environment | GoProgram | None = None
    fetch_tools: Callable[[], object] | None = None
    fetch_s3_tools: Callable[[], object] | None = None
    needs_rest: bool = False
    # Whether its runner can be asked to sort. If not, it sits out the workloads that need that.
    sorts: bool = False
    # The process warms up or sets up first, so only its call can be compared.
    call_only: bool = False

    def install(self) -> Path:
        """Set up whatever is missing, and return its interpreter or program."""
        if self.fetch_tools:
            self.fetch_tools()
        return self.environment.install() if self.environment else Path(sys.executable)

    def command(self) -> list[str | Path]:
        """What starts the runner, but for the job."""
        if isinstance(self.environment, GoProgram):
            return [self.install()]
        return [self.install(), "-m", f"benchmarks.contenders.runners.{self.runner}"]


OURS = Contender(
    name="compaction-assets", runner="ours", role="ours", fetch_tools=fill_compile_cache, sorts=True
)

WARM = replace(
    OURS, name="compaction-assets-warm", options={"warm": True}, call_only=True, sorts=False
)
RE_ENCODING = replace(OURS, name="re-encoding", options={"copy_pages": False}, sorts=False)
PLAIN_COPY = Contender(name="plain-copy", runner="plain_copy", role="copy")
COMMAND_LINE = replace(
    OURS, name="command-line", runner="command_line", call_only=True, sorts=False
)
DAGSTER = replace(OURS, name="dagster", runner="dagster_job", call_only=True, sorts=False)
REFERENCES = {each.name: each for each in (WARM, RE_ENCODING, PLAIN_COPY, COMMAND_LINE, DAGSTER)}

SPARK = Contender(
    name="spark",
    runner="spark",
    environment=Environment(name="spark", requirements=("pyspark==3.5.10", "psutil")),
    fetch_tools=partial(fetch_jars, PEER_ICEBERG),
    fetch_s3_tools=fetch_jars_with_s3,
    sorts=True,
)

PEERS = {
    peer.name: peer
    for peer in (
        Contender(
            name="zamboni",
            runner="zamboni",
            environment=Environment(name="zamboni", requirements=("iceberg-zamboni==0.7.0",)),
            sorts=True,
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
            name="iceberg-go",
            runner="iceberg_go",
            environment=GoProgram(name="iceberg-go", runner="iceberg_go"),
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
        SPARK,
        replace(SPARK, name="spark-warm", options={"warm": True}, call_only=True),
    )
}


def usual_references(workload: str) -> list[str]:
    """The ways in cost the same on any table, so one workload is enough to compare them."""
    everywhere = [WARM.name, RE_ENCODING.name, PLAIN_COPY.name]
    return list(REFERENCES) if workload == "large" else everywhere


def ours_with_concurrency(limit: int) -> Contender:
    return replace(OURS, name=f"concurrency-{limit}", options={"max_concurrent_groups": limit})
