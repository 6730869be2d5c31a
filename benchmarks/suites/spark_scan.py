"""A warm Spark's full scan of our output, beside its scan of re-encoding's."""

from collections.abc import Callable
from functools import partial

from benchmarks.contenders.registry import OURS, RE_ENCODING, Contender
from benchmarks.contenders.runners.job import TABLE
from benchmarks.contenders.warm_spark import warm_spark
from benchmarks.harness import RunnerError, run_process
from benchmarks.suites.readings import Reading
from benchmarks.workloads.lake import Lake
from benchmarks.workloads.registry import Workload
from compaction_assets_tests.kit import SetupError

_SCAN = f"SELECT count(*), sum(hash(*)) FROM {TABLE} VERSION AS OF {{}}"


def measure_spark_scan(workload: Workload, repeats: int, log: Callable[[str], None]) -> Reading:
    """The best of `repeats` scans each. Both must find the rows of the fragmented table."""
    log(f"{workload.name}: Spark's scans")
    reading = partial(Reading, name=f"{workload.name}: Spark's scan over re-encoding", at_most=1)
    lake = Lake(workload)
    try:
        with lake.pristine():
            fragmented = lake.table().current_snapshot().snapshot_id
            times = {_compact_aside(lake, each): [] for each in (OURS, RE_ENCODING)}
            with warm_spark(lake.catalog_file, lake.warehouse) as sql:
                _, expected = sql(_SCAN.format(fragmented))
                # In turns, so that neither gains from a warmer JVM. The first turn is not counted.
                for snapshot_id in list(times) * (repeats + 1):
                    seconds, found = sql(_SCAN.format(snapshot_id))
                    if found != expected:
                        return reading(problem=f"WRONG: {expected} became {found}")
                    times[snapshot_id].append(seconds)
    except (SetupError, RunnerError) as error:
        return reading(problem=f"FAILED: {error}")
    ours, encoded = (min(seconds[1:]) for seconds in times.values())
    return reading(seconds=ours, base_seconds=encoded)


def _compact_aside(lake: Lake, contender: Contender) -> int:
    """Compact, roll the table back, and return the snapshot that holds the output."""
    fragmented = lake.table().current_snapshot().snapshot_id
    run_process(lake, contender)
    table = lake.table()
    if (compacted := table.current_snapshot().snapshot_id) == fragmented:
        raise RunnerError(f"{contender.name} left the table as it was")
    table.manage_snapshots().rollback_to_snapshot(fragmented).commit()
    return compacted
