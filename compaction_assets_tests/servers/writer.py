"""A streaming writer: `writer URI WAREHOUSE FIRST_ID CITY...`.

It appends a row twice a second, to each city in turn, until stdin is closed. After each commit it
prints the row's id, whether it is on schedule, and the time. It writes its own manifests because
pyiceberg's append needs most of a core to keep this pace over 500 snapshots.
"""

import select
import sys
import time
from contextlib import suppress
from itertools import count, cycle

from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException

from compaction_assets_tests.kit.event_files import EventFiles
from compaction_assets_tests.kit.rival import Rival

GAP_SECONDS = 0.5


def append(rival, city, row_id):
    file = None
    while True:
        # One load for each attempt, since the metadata of 500 snapshots is slow to parse.
        with rival.pinned(), suppress(CommitFailedException):
            file = file or EventFiles(rival).data(city, [row_id])
            return rival.add(file)


def main(uri, warehouse, first_id, *cities):
    rival = Rival(SqlCatalog("lake", uri=uri, warehouse=warehouse), "db.events", summaries=True)
    due = time.monotonic()
    for row_id, city in zip(count(int(first_id)), cycle(cities)):
        append(rival, city, row_id)
        # An append that was held up does not delay the later ones.
        due += GAP_SECONDS
        print(row_id, time.monotonic() < due, time.time(), flush=True)
        if select.select([sys.stdin], [], [], max(0, due - time.monotonic()))[0]:
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
