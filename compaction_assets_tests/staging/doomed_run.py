"""Compact a lake's table, and die by SIGKILL at one request: FOLDER VERB PART_OF_LOCATION."""

import os
import signal
import sys

from pyiceberg.catalog.sql import SqlCatalog

from compaction_assets import Policy, compact
from compaction_assets_tests.kit.faults import FaultyCatalog, FaultyFileIO

folder, fatal_verb, fatal_part = sys.argv[1:]


def die_at(verb: str, location: str) -> None:
    if verb == fatal_verb and fatal_part in location:
        os.kill(os.getpid(), signal.SIGKILL)


table = SqlCatalog("lake", uri=f"sqlite:///{folder}/catalog.db").load_table("db.events")
FaultyFileIO.on(table, die_at)
FaultyCatalog.on(table, before=lambda _: die_at("send", ""), after=lambda _: die_at("answer", ""))
compact(table, Policy(max_concurrent_groups=1))
