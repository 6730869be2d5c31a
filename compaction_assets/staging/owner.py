"""Tell whether the process that began a rewrite is known to be dead.

A wrong "dead" only wastes work, since a sweep leaves a tombstone that the rewrite obeys.
"""

import socket

import psutil

from compaction_assets.model import Owner


def this_process() -> Owner:
    process = psutil.Process()
    return Owner(
        machine=_this_machine(), process_id=process.pid, process_started_at=process.create_time()
    )


def is_alive(owner: Owner) -> bool:
    """Only on this machine can that be seen."""
    return owner.machine == _this_machine() and not is_dead(owner)


def is_dead(owner: Owner) -> bool:
    if owner.process_id is None or owner.machine != _this_machine():
        return False
    try:
        process = psutil.Process(owner.process_id)
        # Ids are reused, so the start time must match too, within the clock's drift.
        reused = abs(process.create_time() - (owner.process_started_at or 0)) > 2
        return reused or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False


def _this_machine() -> str:
    # Containers can share a host name but not process ids; their first processes tell them apart.
    try:
        born = round(psutil.Process(1).create_time())
    except psutil.Error:
        born = round(psutil.boot_time())
    return f"{socket.gethostname()}@{born}"
