"""Start-up makes many objects that never die, which the garbage collector would look over."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# Remembered, since asking the collector walks over every frozen object.
_stays_frozen = False


@contextmanager
def starting_up(*, for_good: bool = False) -> Iterator[None]:
    """What is made within counts as old at once, or `for_good` is never looked at again."""
    global _stays_frozen
    _stays_frozen = _stays_frozen or for_good or gc.get_freeze_count() > 0
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if not _stays_frozen:
            gc.unfreeze()
        if was_enabled:
            gc.enable()
