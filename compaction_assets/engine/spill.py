"""Keep a sorted run on the scratch disk. Its file has no name, so not even a crash leaves it."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

import pyarrow as pa

from compaction_assets.engine.scratch import using_scratch

_using_scratch = partial(
    using_scratch, "Cannot sort through the scratch folder", "raise memory_budget"
)


class SpilledRun:
    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        """At least one batch."""
        batches = iter(batches)
        first = next(batches)
        with _using_scratch():
            # Buffered, since Arrow would not notice that a nearly full disk took half a write.
            self._file = tempfile.TemporaryFile(prefix="compaction-")  # noqa: SIM115
        # A sort may be given up before it has read this.
        weakref.finalize(self, self._file.close)
        try:
            with _using_scratch():
                writer = pa.ipc.new_stream(self._file, first.schema)
            for batch in chain([first], batches):
                with _using_scratch():
                    writer.write_batch(batch)
            with _using_scratch():
                writer.close()
                self._file.flush()
        except BaseException:
            with suppress(OSError):
                self._file.close()
            raise

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Can be called once."""
        with _using_scratch():
            with self._file:
                self._file.seek(0)
                # Through Python's file, each batch would be read into fresh pages.
                file = pa.OSFile(os.dup(self._file.fileno()))
            with file:
                yield from pa.ipc.open_stream(file)
