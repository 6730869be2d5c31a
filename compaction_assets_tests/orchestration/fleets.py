"""Several tables of known badness, storage that can be held up, and the daemon's part of a tick."""

import random
import threading
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import PyArrowFileIO

from compaction_assets_tests.orchestration.site import SCHEMA, Site, wait_until

STALLING = {"py-io-impl": f"{__name__}.Stalling"}
# Rows in a file. Each gains several times as much for a byte as the next.
WORST, BAD, MILD = 1, 300, 2000

stalls: list["Stall"] = []
reads: list[str] = []


class Stall:
    """Holds up the first request for a location that has all of these texts in it."""

    def __init__(self, *texts: str) -> None:
        self.texts, self.released = texts, threading.Event()
        self.thread: threading.Thread | None = None
        stalls.append(self)

    @property
    def is_holding(self) -> bool:
        return self.thread is not None and not self.released.is_set()

    def hold(self, location: str) -> bool:
        if self.thread or not all(text in location for text in self.texts):
            return False
        self.thread = threading.current_thread()
        self.released.wait(120)
        self.released.set()
        return True

    def release(self) -> None:
        """Returns once the look that was held has ended."""
        self.released.set()
        if self.thread and self.thread is not threading.current_thread():
            self.thread.join(120)


class Stalling(PyArrowFileIO):
    """That a file is missing is found out before the wait, and told after it."""

    def new_input(self, location):
        reads.append(location)
        was_there = Path(location).exists()
        if any(stall.hold(location) for stall in stalls) and not was_there:
            return super().new_input(f"{location}.absent")
        return super().new_input(location)

    def new_output(self, location):
        any(stall.hold(location) for stall in stalls)
        return super().new_output(location)


def fragment(site: Site, **rows_by_table: int) -> list[str]:
    """Five files for each table. The fewer rows they hold, the more a rewrite gains for a byte."""
    site.catalog.create_namespace_if_not_exists("db")
    for name, rows in rows_by_table.items():
        table = site.catalog.create_table(f"db.{name}", SCHEMA)
        ids = random.Random(rows).sample(range(2**62), rows)
        paths = [f"{table.location()}/input-{number}.parquet" for number in range(5)]
        for path in paths:
            pq.write_table(pa.table([ids, [1] * rows], schema=SCHEMA), path)
        table.add_files(paths, check_duplicate_files=False)
    return [f"db.{name}" for name in rows_by_table]


def tables_of(requests) -> list[str]:
    return [name for request in requests for name in tables_in(request)]


def tables_in(request) -> list[str]:
    config = next(iter(request.run_config["ops"].values()))["config"]
    return [entry["table"] for entry in (config, *config.get("more_tables", ()))]


def queue(site: Site, defs: dg.Definitions, request: dg.RunRequest, role="rewrite"):
    job = defs.resolve_job_def(f"{role}__test__compaction")
    return site.instance.create_run_for_job(job, run_config=request.run_config, tags=request.tags)


def start_runs(site: Site, defs: dg.Definitions) -> dict[str, dg.DagsterRun]:
    """Tick the rewrite sensor, and leave the runs that it asks for unfinished."""
    requests = site.tick(defs, "rewrite").run_requests
    runs = [queue(site, defs, request) for request in requests]
    return {name: run for each, run in zip(requests, runs, strict=True) for name in tables_in(each)}


def succeed(site: Site, run: dg.DagsterRun) -> None:
    """End a run that changed nothing, as if a stream had at once refilled its table."""
    event = dg.DagsterEvent(dg.DagsterEventType.RUN_SUCCESS.value, run.job_name)
    site.instance.report_dagster_event(event, run.run_id)


def tick_until(site: Site, defs: dg.Definitions, role: str, condition) -> list:
    """The ticks up to the first that meets the condition. How many it takes depends on the load."""
    ticks = []

    def is_met() -> bool:
        ticks.append(site.tick(defs, role))
        return bool(condition(ticks[-1]))

    wait_until(is_met, 60)
    return ticks


def scheduled_runs(site: Site, defs: dg.Definitions, role="backfill") -> list[dg.RunRequest]:
    schedule = defs.resolve_schedule_def(f"{role}_schedule__test__compaction")
    with dg.build_schedule_context(site.instance) as context:
        return schedule.evaluate_tick(context).run_requests
