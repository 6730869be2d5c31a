"""Transcode stored pages a batch at a time, with each leaf's share on a thread of a pool."""

from collections.abc import Collection
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa

from compaction_assets.errors import describe
from compaction_assets.parquet.compiled import records
from compaction_assets.parquet.compiled.library import BadBytesError
from compaction_assets.parquet.format import structs
from compaction_assets.parquet.format.chunks import Chunk
from compaction_assets.parquet.limits import MIB, Limits
from compaction_assets.parquet.read.source import BadFileError
from compaction_assets.parquet.transcoding import values
from compaction_assets.parquet.transcoding.arrays import Array
from compaction_assets.parquet.transcoding.chunk_writer import ChunkWriter
from compaction_assets.parquet.transcoding.dictionary import Dictionary
from compaction_assets.parquet.transcoding.page_writer import PageWriter
from compaction_assets.parquet.transcoding.scanner import Scanner
from compaction_assets.parquet.transcoding.stored_pages import Batch, StoredPages
from compaction_assets.parquet.transcoding.workers import WORKERS
from compaction_assets.parquet.write.encoder import Encoded, Encoder

# Pages end with their batch, so each leaf needs enough of one to fill some.
_BATCH_BYTES_PER_LEAF, _LEAST_BATCH_BYTES = MIB // 2, 8 * MIB
_SLICE_WORK_BYTES = 12 * MIB
_BAD_BYTES = (ValueError, OSError, pa.ArrowException)


@dataclass(slots=True)
class _OpenChunk:
    writer: ChunkWriter
    done: Chunk | None = None
    running: list[Future[list[Chunk]]] = field(default_factory=list)


class Transcoder:
    """For one group. It has an open chunk for each leaf of `columns`, until that is taken."""

    def __init__(self, scanner: Scanner, encoder: Encoder, limits: Limits, file_bytes: int) -> None:
        self.columns: set[int] = set()
        self._scanner, self._encoder = scanner, encoder
        self._leaves = [leaf for leaves in encoder.leaves for leaf in leaves]
        self._sort_keys = [key for keys in encoder.sort_keys for key in keys]
        self._unit_bytes = min(encoder.format.row_group_bytes, file_bytes)
        self._batch_bytes = min(
            max(_LEAST_BATCH_BYTES, _BATCH_BYTES_PER_LEAF * len(self._leaves)),
            limits.row_group_bytes // 5,
            # So that estimates have been corrected before a row group or a file is full.
            self._unit_bytes // 2,
        )
        self._slice_bytes = min(_SLICE_WORK_BYTES, scanner.max_chunk_bytes)
        self._pool = WORKERS.join(limits.transcoding_threads)
        self._open: dict[int, _OpenChunk] = {}
        self._waiting: list[StoredPages] = []
        self._waiting_sizes, self._running_sizes, self._done_sizes = _Sizes(), _Sizes(), _Sizes()
        self._running: tuple[Batch, dict[int, Array]] | None = None
        self._bytes_in = self._bytes_out = 0.0

    @property
    def size_bytes(self) -> float:
        """On disk. It is an estimate for the pages that have not been transcoded yet."""
        pending = self._waiting_sizes.stored + self._running_sizes.stored
        return self._done_sizes.stored + pending * self._ratio

    @property
    def memory_bytes(self) -> float:
        # A running batch is held twice over: as it came, and as it is written.
        pending = self._waiting_sizes.memory + 2 * self._running_sizes.memory
        return self._done_sizes.memory + pending

    def expected_bytes(self, stored: StoredPages) -> float:
        return stored.live_bytes * self._ratio

    def open(self, column: int, like: StoredPages, *, is_first: bool) -> None:
        """Only pages that come first in their chunk can have a dictionary."""
        format, loops = self._encoder.format, self._scanner.loops
        fitting_rows = int(self._unit_bytes * like.rows / (self._ratio * len(like.data) + 1))
        expected_rows = min(
            self._encoder.expected_rows, format.row_group_rows or 2**62, fitting_rows
        )
        for position in self._scanner.positions(column):
            leaf, record = self._leaves[position], self._scanner.leaves[position : position + 1]
            may_code = is_first and leaf.element.type != structs.BOOLEAN
            writer = ChunkWriter(
                PageWriter(loops, self._encoder, leaf, record),
                Dictionary(loops, leaf.width or 0) if may_code else None,
                dictionary_bytes=format.dictionary_bytes,
                expected_rows=expected_rows,
                is_text=leaf.width is None,
            )
            self._open[position] = _OpenChunk(writer)
        self.columns.add(column)

    def can_take(self, decoded_bytes: int) -> bool:
        """Whether this much can be passed to `add_encoded` at once."""
        return 4 * decoded_bytes <= self._scanner.max_chunk_bytes

    def add(self, stored: StoredPages) -> None:
        """Its columns must be open."""
        self._waiting.append(stored)
        self._waiting_sizes.stored += stored.live_bytes
        self._waiting_sizes.memory += stored.memory_bytes
        if self._waiting_sizes.memory >= self._batch_bytes:
            self._start(self.columns)

    def add_encoded(self, column: int, encoded: list[Chunk], rows: int) -> None:
        """So that rows which had to be decoded share a dictionary with those that had not."""
        self.add(self._scanner.pages_in(column, encoded, rows))

    def catch_up(self) -> None:
        """Afterwards nothing is an estimate, and no input is held."""
        self._start(self.columns)
        self._collect()

    def take(self, columns: Collection[int]) -> Encoded:
        """Close these columns' chunks."""
        self._start(columns)
        self._collect()
        closed = {c: [self._open.pop(at) for at in self._scanner.positions(c)] for c in columns}
        self.columns.difference_update(closed)
        finished = self._pool.map(_finished, closed.values())
        encoded = dict(zip(closed, finished, strict=True))
        self._measure()
        return encoded

    def close(self) -> None:
        running = [future for opened in self._open.values() for future in opened.running]
        wait([future for future in running if not future.cancel()])
        WORKERS.leave()

    @property
    def _ratio(self) -> float:
        return self._bytes_out / self._bytes_in if self._bytes_in else 1.0

    def _start(self, columns: Collection[int]) -> None:
        if not self._waiting:
            return
        batch, sizes = Batch(self._waiting), _Sizes()
        if len(columns) == len(self.columns):
            sizes, self._waiting, self._waiting_sizes = self._waiting_sizes, [], sizes
        else:
            self._split_off(batch, columns)
        shares = sorted(batch.by_leaf(), key=lambda share: -share[1]["work_bytes"].sum())
        self._collect()
        self._running_sizes, self._running = sizes, (batch, dict(shares))
        for position, chunks in shares:
            opened, slices = self._open[position], self._slices(chunks)
            # Without a dictionary, slices do not depend on each other.
            for run in [slices] if opened.writer.dictionary else ([each] for each in slices):
                opened.running.append(self._pool.submit(self._write, batch, position, opened, run))

    def _split_off(self, batch: Batch, columns: Collection[int]) -> None:
        """Leave these columns in the batch, and the others waiting."""
        # The last flag is the one that NOT_TAKEN looks up.
        is_wanted = np.zeros(len(self._leaves) + 1, bool)
        is_wanted[[at for column in columns for at in self._scanner.positions(column)]] = True
        is_taken = is_wanted[batch.chunks["leaf"]]
        batch.chunks["leaf"][~is_taken] = records.NOT_TAKEN
        for owner in np.unique(batch.chunks["owner"][is_taken]).tolist():
            leaves = batch.owners[owner].chunks["leaf"]
            leaves[is_wanted[leaves]] = records.NOT_TAKEN

    def _slices(self, chunks: Array) -> list[Array]:
        """Runs of chunks that share a codec, and are decoded together."""
        work = np.cumsum(chunks["work_bytes"])
        count = -(-int(work[-1] + 1) // self._slice_bytes)
        is_cut = (np.diff((work - 1) * count // (work[-1] + 1)) != 0) | (
            np.diff(chunks["codec"]) != 0
        )
        cuts = [0, *(np.flatnonzero(is_cut) + 1).tolist(), len(chunks)]
        return [chunks[start:end] for start, end in pairwise(cuts)]

    def _write(
        self, batch: Batch, position: int, opened: _OpenChunk, slices: list[Array]
    ) -> list[Chunk]:
        return [opened.writer.write(self._decode(batch, position, chunks)) for chunks in slices]

    def _decode(self, batch: Batch, position: int, chunks: Array) -> values.Values:
        try:
            return self._scanner.decode(position, chunks, batch.pages, batch.kept)
        except _BAD_BYTES as error:
            # One at a time, the error names its file.
            for at in range(len(chunks) if len(chunks) > 1 else 0):
                self._decode(batch, position, chunks[at : at + 1])
            cause = "" if isinstance(error, BadBytesError) else f" ({describe(error).rstrip('.')})"
            raise self._damaged(batch, position, chunks, cause) from error

    def _collect(self) -> None:
        """Wait for the running batch."""
        before = self._done_sizes.stored
        for position, opened in self._open.items():
            for future in opened.running:
                for chunk in future.result():
                    if opened.done is None:
                        opened.done = chunk
                    else:
                        opened.done.extend(chunk, self._sort_keys[position])
            opened.running.clear()
        if self._running:
            self._check_shapes(*self._running)
            self._running = None
        self._measure()
        self._bytes_in += self._running_sizes.stored
        self._bytes_out += self._done_sizes.stored - before
        self._running_sizes = _Sizes()

    def _check_shapes(self, batch: Batch, shares: dict[int, Array]) -> None:
        for position in np.flatnonzero(self._scanner.leaves["repetition_after"]).tolist():
            if (chunks := shares.get(position)) is not None:
                differs = chunks["shape_after"] != shares[position + 1]["shape_before"]
                if differs.any():
                    cause = " (its lists are not those of the next leaf)"
                    raise self._damaged(batch, position, chunks[differs], cause)

    def _damaged(self, batch: Batch, position: int, chunks: Array, cause: str) -> BadFileError:
        name = b".".join(self._leaves[position].path).decode(errors="replace")
        location = batch.owners[chunks["owner"][0]].location
        return BadFileError(location, f"a page of its column {name!r} is damaged{cause}")

    def _measure(self) -> None:
        chunks = self._open.values()
        pages = sum(opened.done.size_bytes for opened in chunks if opened.done)
        self._done_sizes = _Sizes(
            pages + sum(opened.writer.dictionary_page_bytes for opened in chunks),
            pages + sum(opened.writer.memory_bytes for opened in chunks),
        )


@dataclass(slots=True)
class _Sizes:
    stored: float = 0.0
    memory: float = 0.0


def _finished(leaves: list[_OpenChunk]) -> list[Chunk]:
    chunks = []
    for opened in leaves:
        assert opened.done
        opened.writer.finish(opened.done)
        chunks.append(opened.done)
    return chunks
