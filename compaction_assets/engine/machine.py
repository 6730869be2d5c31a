"""What this process has to work with, and what it has used."""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_DEFAULT_BUDGET_BYTES = 2 * 2**30
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_budget_bytes() -> int:
    return min(_DEFAULT_BUDGET_BYTES, usable_bytes())


def usable_bytes() -> int:
    available = psutil.virtual_memory().total
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            available = min(available, int(Path(path).read_text()))
    return available * 4 // 5


def resident_bytes() -> int:
    return int(_process(os.getpid()).memory_info().rss)


@cache
def _process(process_id: int) -> psutil.Process:
    return psutil.Process(process_id)


def peak_memory_bytes() -> int:
    """The most that this process has ever had resident."""
    if sys.platform == "linux":
        # Not getrusage, whose figure starts at that of the process which started this one.
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
