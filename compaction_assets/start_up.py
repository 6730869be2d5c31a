"""Start-up makes many objects that never die, which the garbage collector would look over."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def starting_up(*, for_good: bool = False) -> Iterator[None]:
    """What is made within counts as old at once, or `for_good` is never looked at again."""
    was_enabled, was_frozen = gc.isenabled(), gc.get_freeze_count()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if not (for_good or was_frozen):
            gc.unfreeze()
        if was_enabled:
            gc.enable()
