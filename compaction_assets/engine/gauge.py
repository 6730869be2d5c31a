"""Watch the memory that the process really has, for when the estimates are wrong."""

import time

import pyarrow as pa

from compaction_assets.engine.machine import resident_bytes

# Asking the kernel at every heartbeat would take a tenth of a sort's time.
_CHECK_SECONDS = 0.01
_THRIFTY_SHARE, _TIGHT_SHARE = 0.75, 0.8


class Gauge:
    def __init__(self, allowed_bytes: int, callers_bytes: int) -> None:
        self._allowed_bytes, self._callers_bytes = allowed_bytes, callers_bytes
        self._check_at, self._is_tight = 0.0, False

    def is_tight(self) -> bool:
        """Whether the caller should let go of what it can. Cheap enough to ask all the time."""
        if time.monotonic() >= self._check_at:
            resident = resident_bytes() - self._callers_bytes
            if resident > _THRIFTY_SHARE * self._allowed_bytes:
                # Allocators keep freed pages for a while, which is quick but can break a budget.
                pa.default_memory_pool().release_unused()
                pa.system_memory_pool().release_unused()
                resident = resident_bytes() - self._callers_bytes
            self._is_tight = resident > _TIGHT_SHARE * self._allowed_bytes
            self._check_at = time.monotonic() + _CHECK_SECONDS
        return self._is_tight
