"""The demo's streaming writer: plain pyiceberg appends, which race with the compactions."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import click
from pyiceberg.catalog import Catalog

from compaction_assets.demo import demo_lake, rows
from compaction_assets.errors import describe

FLUSH_INTERVAL = timedelta(seconds=3)
_ROWS_PER_FLUSH = 60


@contextmanager
def live_writer(catalog: Catalog) -> Iterator[None]:
    """Append from a thread, which cannot outlive the demo as a process could."""
    # pyiceberg warns of every race that it loses, and then wins the retry.
    logging.getLogger("pyiceberg.table").setLevel(logging.ERROR)
    stop = threading.Event()
    thread = threading.Thread(target=_keep_appending, args=(catalog, stop), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _keep_appending(catalog: Catalog, stop: threading.Event) -> None:
    failing = False
    while not stop.is_set():
        try:
            table = catalog.load_table(demo_lake.EVENTS)
            events = rows.events(datetime.now(UTC), FLUSH_INTERVAL, _ROWS_PER_FLUSH)
            table.append(events.cast(rows.EVENTS.as_arrow()))
            failing = False
        except Exception as error:
            # Whoever plays with the demo may change or drop the table.
            if not failing:
                click.echo(
                    f"The writer cannot append to {demo_lake.EVENTS}, and keeps trying: "
                    f"{describe(error)}",
                    err=True,
                )
            failing = True
        stop.wait(FLUSH_INTERVAL.total_seconds())
