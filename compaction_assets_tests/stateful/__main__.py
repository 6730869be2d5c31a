"""Run the histories of a range of seeds: `python -m compaction_assets_tests.stateful 0 10000`."""

import argparse
import logging
import time
import traceback
from collections import Counter

from compaction_assets_tests.stateful.history import run_history
from compaction_assets_tests.stateful.maintained import MaintainedHistory

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("first", type=int)
parser.add_argument("end", type=int, help="the first seed that is not run")
parser.add_argument("--maintained", action="store_true", help="with maintenance in each history")
seeds = parser.parse_args()

logging.disable(logging.WARNING)
events, failed, started = Counter(), [], time.process_time()
for seed in range(seeds.first, seeds.end):
    try:
        events += run_history(seed, MaintainedHistory if seeds.maintained else None)
    except Exception:
        failed.append(seed)
        traceback.print_exc()
print(
    f"seeds {seeds.first} to {seeds.end - 1}: {len(failed)} failed {failed}, "
    f"{time.process_time() - started:.1f} s of CPU, {dict(sorted(events.items()))}"
)
raise SystemExit(bool(failed))
