"""Build a fragmented lake, and serve it with Dagster beside a live writer until Ctrl-C."""

import signal
import subprocess
import time
import webbrowser
from contextlib import suppress
from itertools import count
from pathlib import Path

import click

from compaction_assets.demo import demo_lake, narration, server
from compaction_assets.demo.folder import rebuild, refuse_to_outgrow
from compaction_assets.demo.writer import live_writer
from compaction_assets.iceberg.catalog.catalogs import open_catalog

_LOOK_SECONDS = 2
_LOOKS_PER_WEIGHING = 30


def run_demo(folder: Path, port: int | None, *, open_browser: bool) -> None:
    port = server.choose_port(port)
    click.echo(f"Building a fragmented lake in {folder} ...")
    rebuild(folder)
    with open_catalog(demo_lake.CATALOG_NAME, demo_lake.catalog_properties(folder)) as catalog:
        narrator = narration.Narrator(catalog, folder)
        click.echo(f"{narrator.introduction()}\nStarting Dagster ...")
        log = folder / "dagster.log"
        # A script's `&` leaves SIGINT ignored, which Dagster would inherit, and then never stop.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        dagster = server.start(folder, port, log)
        try:
            server.await_answer(dagster, port, log)
            url = f"http://{server.HOST}:{port}/assets/compaction/{demo_lake.CATALOG_NAME}/health"
            click.echo(
                f"Dagster is at {url}\n"
                "Its sensors now compact all four, which takes a minute or two. "
                f"Maintenance runs every {demo_lake.MAINTENANCE_MINUTES} minutes.\n"
                f"Its log is {log}. Press Ctrl-C to stop."
            )
            if open_browser:
                webbrowser.open(url)
            with live_writer(catalog):
                _watch(dagster, narrator, folder)
            raise server.stopped_early(dagster, log)
        except KeyboardInterrupt:
            # After SIGHUP there is no terminal to write to.
            with suppress(OSError):
                click.echo("\nStopping Dagster ...")
        finally:
            server.stop_with_its_runs(dagster)


def _watch(dagster: subprocess.Popen[bytes], narrator: narration.Narrator, folder: Path) -> None:
    for look in count():
        if dagster.poll() is not None:
            return
        for line in narrator.news():
            click.echo(f"{time.strftime('%H:%M:%S')}  {line}")
        if look % _LOOKS_PER_WEIGHING == 0:
            refuse_to_outgrow(folder)
        time.sleep(_LOOK_SECONDS)
