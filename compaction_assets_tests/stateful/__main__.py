"""Run the histories of a range of seeds: `python -m compaction_assets_tests.stateful 0 10000`."""

import argparse
import logging
import time
import traceback
from collections import Counter

from compaction_assets_tests.stateful.history import run_history
from compaction_assets_tests.stateful.maintained import MaintainedHistory
from compaction_assets_tests.stateful.repartitioned import RepartitionedHistory
from compaction_assets_tests.stateful.upserted import UpsertedHistory

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("first", type=int)
parser.add_argument("end", type=int, help="the first seed that is not run")
kinds = parser.add_mutually_exclusive_group()
for flag, kind, text in (
    ("--maintained", MaintainedHistory, "with maintenance in each history"),
    ("--upserted", UpsertedHistory, "with the light tier, beside a rewrite like Java's"),
    ("--repartitioned", RepartitionedHistory, "with rows that move to other specs"),
):
    kinds.add_argument(flag, dest="kind", action="store_const", const=kind, help=text)
seeds = parser.parse_args()

logging.disable(logging.WARNING)
events, failed, started = Counter(), [], time.process_time()
for seed in range(seeds.first, seeds.end):
    try:
        events += run_history(seed, seeds.kind)
    except Exception:
        failed.append(seed)
        traceback.print_exc()
print(
    f"seeds {seeds.first} to {seeds.end - 1}: {len(failed)} failed {failed}, "
    f"{time.process_time() - started:.1f} s of CPU, {dict(sorted(events.items()))}"
)
raise SystemExit(bool(failed))
