"""Pages that wait to be transcoded, still in their input's bytes."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa

from compaction_assets.parquet.compiled import records
from compaction_assets.parquet.transcoding.arrays import NO_BYTES, Array, joined


@dataclass(slots=True, kw_only=True)
class StoredPages:
    """The pages of some columns of one row group, as its file has them."""

    location: str
    data: Array
    """What the addresses in `pages` point into."""
    chunks: Array
    pages: Array
    columns: frozenset[int]
    rows: int
    live_rows: int
    kept: Array | None = None
    """A flag for each row, if any is deleted."""
    size_bytes: int = 0
    """Of the chunks that are taken. Like the next, it is set by `Scanner.select`."""
    memory_bytes: int = 0

    @property
    def live_bytes(self) -> float:
        return self.size_bytes * self.live_rows / self.rows

    def check_sums(self) -> None:
        chunks, pages, data = self.chunks, self.pages, self.data
        starts = (pages["address"] - pa.py_buffer(data).address).tolist()
        sizes, checksums = pages["body_bytes"].tolist(), pages["checksum"].tolist()
        taken = chunks[chunks["leaf"] != records.NOT_TAKEN]
        for first, count in zip(
            taken["first_page"].tolist(), taken["page_count"].tolist(), strict=True
        ):
            for page in range(first, first + count):
                body = data[starts[page] : starts[page] + sizes[page]]
                if checksums[page] >= 0 and zlib.crc32(body) != checksums[page]:
                    raise ValueError("a page fails its checksum")


class Batch:
    """The chunks and pages of many row groups, as one table of each."""

    def __init__(self, owners: list[StoredPages]) -> None:
        self.owners = owners
        self.chunks, self.pages = (
            joined([o.chunks for o in owners]),
            joined([o.pages for o in owners]),
        )
        owner = np.repeat(np.arange(len(owners)), [len(o.chunks) for o in owners])
        self.chunks["owner"] = owner
        self.chunks["first_page"] += np.array([0, *accumulate(len(o.pages) for o in owners)])[owner]
        self.chunks["first_row"] = np.array([0, *accumulate(o.rows for o in owners)])[owner]
        self.kept = NO_BYTES
        if any(o.kept is not None for o in owners):
            self.kept = np.concatenate(
                [np.ones(o.rows, bool) if o.kept is None else o.kept for o in owners]
            )

    def by_leaf(self) -> Iterator[tuple[int, Array]]:
        order = np.argsort(self.chunks["leaf"], kind="stable")
        chunks = self.chunks.take(order)
        leaves, starts = np.unique(chunks["leaf"], return_index=True)
        for leaf, own in zip(leaves.tolist(), np.split(chunks, starts[1:]), strict=True):
            if leaf != records.NOT_TAKEN:
                yield leaf, own
