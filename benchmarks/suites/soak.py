"""Run Dagster's daemon beside a streaming writer: `python -m benchmarks soak --minutes 20`."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean

import click
import dagster as dg
import yaml

from benchmarks.suites import soak_checks as checks
from benchmarks.suites.soak_writer import TABLE, Writer
from compaction_assets import plan
from compaction_assets.demo.server import stop_with_its_runs
from compaction_assets_tests.kit import ROOT

_COMMIT_GAP_SECONDS = 1.5
_START_SECONDS = 300
_SETTLE_SECONDS = 360


@click.command(help=__doc__)
@click.option("--minutes", type=click.FloatRange(min=0, min_open=True), default=20.0)
def main(minutes: float) -> None:
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    click.echo(f"Working in {folder}, which is kept if a check fails.")
    properties = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"{folder}/warehouse"}
    writer = Writer(properties)
    (folder / "dagster.yaml").write_text("telemetry: {enabled: false}")
    with dg.DagsterInstance.from_config(str(folder)) as instance:
        with _daemon(folder, properties) as daemon:
            _await_sensors(instance, daemon, folder)
            samples, loads = _stream(writer, minutes)
            settling = _settle(instance, writer)
        writer.table.refresh()
        findings = [
            checks.Finding(f"{minutes:g} minutes, at a mean load of {mean(loads):.1f}.", []),
            settling,
            checks.file_count(writer, samples),
            checks.rows(writer),
            checks.storage(writer),
            checks.runs(instance),
            checks.ticks(instance, folder / "daemon.log"),
        ]
    for figures, problems in findings:
        click.echo("\n  FAILED: ".join([figures, *problems]))
    if any(finding.problems for finding in findings):
        sys.exit(1)
    shutil.rmtree(folder)
    click.echo("Passed.")


@contextmanager
def _daemon(folder: Path, properties: dict[str, str]) -> Iterator[subprocess.Popen]:
    config = {
        "catalog": "soak",
        "catalog_properties": properties,
        "tables": [TABLE],
        "start_sensors": True,
        # No orphan removal, which would hide strays.
        "maintenance": {"expire_older_than": "3m", "rewrite_manifests": True},
        "maintenance_schedule": "*/3 * * * *",
    }
    (folder / "compaction.yaml").write_text(yaml.safe_dump(config))
    environment = os.environ | {
        "DAGSTER_HOME": str(folder),
        "COMPACTION_CONFIG": str(folder / "compaction.yaml"),
    }
    program = Path(sys.executable).with_name("dagster-daemon")
    # A script's `&` leaves SIGINT ignored, which the daemon would inherit.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with (folder / "daemon.log").open("wb") as log:
        daemon = subprocess.Popen(
            [program, "run", "-m", "compaction_assets.definitions"],
            cwd=ROOT,
            env=environment,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield daemon
    finally:
        stop_with_its_runs(daemon)


def _await_sensors(instance: dg.DagsterInstance, daemon: subprocess.Popen, folder: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not instance.all_instigator_state():
        if daemon.poll() is not None or time.monotonic() > deadline:
            raise click.ClickException(f"The daemon did not start. See {folder / 'daemon.log'}.")
        time.sleep(1)


def _stream(writer: Writer, minutes: float) -> tuple[list[int], list[float]]:
    """The live files and the machine's load after each commit, which is when the files peak."""
    samples, loads = [], []
    start, shown = time.monotonic(), 0
    while (elapsed := time.monotonic() - start) < minutes * 60:
        writer.step()
        samples.append(checks.live_file_count(writer.table))
        loads.append(os.getloadavg()[0])
        if elapsed // 60 > shown:
            shown += 1
            click.echo(f"Minute {shown}: {samples[-1]} live of {writer.counts['files']:,} files")
        # A commit that was held up does not delay the later ones.
        time.sleep(max(0, start + len(samples) * _COMMIT_GAP_SECONDS - time.monotonic()))
    return samples, loads


def _settle(instance: dg.DagsterInstance, writer: Writer) -> checks.Finding:
    for state in instance.all_instigator_state():
        if state.instigator_name.startswith("maintenance_schedule"):
            instance.stop_schedule(state.instigator_origin_id, state.selector_id, None)
    start, idle_since = time.monotonic(), None
    while (now := time.monotonic()) < start + _SETTLE_SECONDS:
        busy = (
            any(not run.is_finished for run in instance.get_runs())
            or checks.staged_files(writer.table)
            or plan(writer.table.refresh()).groups
        )
        idle_since = None if busy else idle_since or now
        # Long enough for a tick that was under way to launch its run.
        if idle_since and now > idle_since + 30:
            return checks.Finding(f"Settled {idle_since - start:.0f} s after the last write.", [])
        time.sleep(3)
    return checks.Finding("Not settled.", [f"There was still work after {_SETTLE_SECONDS} s."])


if __name__ == "__main__":
    main()
