"""Run a command and write what it used to a JSON file: `stopwatch FILE COMMAND...`.

A child's peak memory starts at its parent's on Linux, so the parent has to be this small.
CPU adds up the command and the children it waited for; the peak is that of the largest.
"""

import json
import os
import sys
import time
from pathlib import Path


def main(usage_file: str, *command: str) -> int:
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    used = {
        "process_seconds": time.perf_counter() - started,
        "process_cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_rss_bytes": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
    }
    Path(usage_file).write_text(json.dumps(used))
    code = os.waitstatus_to_exitcode(status)
    if code < 0:
        print(f"Killed by signal {-code}", file=sys.stderr)
    return abs(code)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
