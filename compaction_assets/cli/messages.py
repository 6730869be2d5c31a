"""Warnings and errors on standard error, one line each."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from compaction_assets.cli.options import naming_flags
from compaction_assets.errors import describe


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot send commands to the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def say(label: str, text: str) -> None:
    # Looked up on each call: a progress bar swaps the stream to keep lines above itself.
    print(f"{label}: {printable(text)}", file=sys.stderr, flush=True)


class _WarningLines(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = describe(Warning(record.getMessage()))
        if text not in self._said:
            self._said.add(text)
            say("Warning", naming_flags(text))


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Show each logged warning once, without the traceback that a library may attach."""
    handler = _WarningLines()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
