"""What must hold at the end of a soak. Each check gives its figures and what is wrong."""

from collections import Counter
from pathlib import Path
from statistics import median
from typing import NamedTuple

import dagster as dg
from pyiceberg.table import Table

from benchmarks.suites.soak_writer import Writer
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.locations import path_of

# What the writer adds in under four minutes.
MAX_LIVE_FILES = 600
_LEAST_EXCESS = 3


class Finding(NamedTuple):
    figures: str
    problems: list[str]


def live_file_count(table: Table) -> int:
    return len(reader.live_files(table.current_snapshot()))


def staged_files(table: Table) -> list[Path]:
    return _files_under(Path(path_of(table.location()), "_compaction"))


def file_count(writer: Writer, samples: list[int]) -> Finding:
    written, problems = writer.counts["files"], []
    if max(samples) > MAX_LIVE_FILES:
        problems.append(f"The table held more than {MAX_LIVE_FILES} files.")
    if written < _LEAST_EXCESS * MAX_LIVE_FILES:
        problems.append(
            f"Too short to judge: the writer must add {_LEAST_EXCESS} times the bound. "
            "Give more --minutes."
        )
    return Finding(
        f"Live data and delete files: peak {max(samples):,}, median {median(samples):,.0f}, "
        f"{live_file_count(writer.table)} at the end; bound {MAX_LIVE_FILES}; written {written:,}.",
        problems,
    )


def rows(writer: Writer) -> Finding:
    found, wanted = (
        Counter(frozenset(row.items()) for row in side)
        for side in (reader.rows(writer.head), writer.rows.values())
    )
    wrong = {"lost": wanted - found, "repeated or brought back": found - wanted}
    return Finding(
        f"Rows: {found.total():,} read, {wanted.total():,} expected, after "
        f"{writer.counts['commits']:,} commits with {writer.counts['upserts']:,} rows upserted "
        f"and {writer.counts['deletes']:,} deleted.",
        [f"Rows {how}: {some.total():,}." for how, some in wrong.items() if some],
    )


def storage(writer: Writer) -> Finding:
    table = writer.table
    reached = {table.metadata_location, *(old.metadata_file for old in table.metadata.metadata_log)}
    reached.update(*map(reader.needed_locations, table.snapshots()))
    needed, leftovers = (
        {Path(path_of(location)) for location in each} for each in (reached, writer.leftovers)
    )
    stored = set(_files_under(Path(path_of(table.location()))))
    # The staging folder lies under the table and nothing reaches it, so its files are strays too.
    strays = stored - needed - leftovers
    return Finding(
        f"Stored files: {len(stored):,}; {len(strays)} strays, {len(staged_files(table))} of them "
        f"staged; {len(stored & leftovers)} left by the writer's "
        f"{writer.counts['lost races']} lost races.",
        [f"Stray: {path}" for path in sorted(strays)]
        + [f"Missing: {path}" for path in sorted(needed - stored)],
    )


def runs(instance: dg.DagsterInstance) -> Finding:
    found = instance.get_runs()
    by_job = Counter(run.job_name.partition("__")[0] for run in found)
    return Finding(
        f"Runs: {', '.join(f'{count} {job}' for job, count in sorted(by_job.items()))}.",
        [
            f"Run {run.run_id} of {run.job_name}: {run.status.value}."
            for run in found
            if not run.is_success
        ],
    )


def ticks(instance: dg.DagsterInstance, log: Path) -> Finding:
    found = [
        tick
        for state in instance.all_instigator_state()
        for tick in instance.get_ticks(state.instigator_origin_id, state.selector_id)
    ]
    longest = max((t.end_timestamp - t.timestamp for t in found if t.end_timestamp), default=0)
    # A tick that cannot read a table says so in the log, and need not fail.
    errors = [line for line in log.read_text().splitlines() if " - ERROR - " in line]
    return Finding(
        f"Ticks: {len(found):,}, the longest {longest:.1f} s.",
        [f"A tick of {t.instigator_name} failed: {t.error}" for t in found if t.is_failure]
        + errors,
    )


def _files_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]
