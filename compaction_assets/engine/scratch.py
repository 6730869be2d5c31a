"""Explain a failure of the scratch disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import gettempdir

from compaction_assets.errors import CompactionError, describe


@contextmanager
def using_scratch(failure: str, remedy: str) -> Iterator[None]:
    """`failure` leads up to the folder's path, and `remedy` is the way to need less of it."""
    try:
        yield
    except OSError as error:
        raise CompactionError(
            f"{failure} {gettempdir()}: {describe(error)}. "
            f"The inputs are untouched. Free some space, set TMPDIR, or {remedy}."
        ) from error
