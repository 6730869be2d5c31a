"""Decode some chunks of one leaf as far as their levels, and an index for each value."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from compaction_assets.parquet.compiled import records
from compaction_assets.parquet.compiled.library import Loops
from compaction_assets.parquet.format import structs
from compaction_assets.parquet.read.text import check_utf8
from compaction_assets.parquet.transcoding import codecs
from compaction_assets.parquet.transcoding.arrays import Array, empty, several

_BOOLEANS = np.array([0, 1], np.uint8), np.array([(0, 1), (1, 1)], records.SPAN)


@dataclass(frozen=True, slots=True, kw_only=True)
class Values:
    """Whole rows. Each value is the entry that its index names, and each entry a span of `data`."""

    rows: int
    slots: int
    repetitions: Array
    definitions: Array
    indices: Array
    spans: Array
    data: Array
    marks: Array
    """Whether each entry is used. A dictionary writes over these."""


def decode(
    loops: Loops, leaf: Array, chunks: Array, pages: Array, kept: Array, *, is_text: bool
) -> Values:
    """The chunks share a codec. Bad bytes raise `ValueError` or `OSError`."""
    packed_bytes, loose_bytes, slots, entries = (
        sum(chunks[name].tolist()) for name in ("packed_bytes", "loose_bytes", "slots", "entries")
    )
    _, physical_type, _, _, max_repetition, max_definition, *_ = leaf.item()
    packed, loose, *levels, indices, marks, spans = several(
        (packed_bytes, np.uint8),
        (loose_bytes, np.uint8),
        *((slots if greatest else 0, np.uint8) for greatest in (max_repetition, max_definition)),
        (slots, np.uint32),
        (entries, np.uint32),
        (entries, records.SPAN),
    )
    loops.call("gather_bodies", chunks, pages, packed, loose)
    parts = [np.frombuffer(part, np.uint8) for part in codecs.decompressed(packed, chunks, pages)]
    parts += [loose] if chunks["has_loose_entries"].any() or not parts else []
    data = np.concatenate(parts, out=empty(sum(map(len, parts)))) if len(parts) > 1 else parts[0]
    del parts
    counts = np.zeros(1, records.COUNTS)
    loops.call(
        "decode_chunks",
        chunks,
        pages,
        leaf,
        data,
        loose,
        kept,
        *levels,
        indices,
        spans,
        marks,
        counts,
    )
    slots, values, entries, rows, _ = counts.item()
    data, spans = _BOOLEANS if physical_type == structs.BOOLEAN else (data, spans[:entries])
    if is_text and not loops.call("is_ascii", data, spans):
        check_utf8(_as_array(data, spans))
    return Values(
        rows=rows,
        slots=slots,
        repetitions=levels[0][:slots],
        definitions=levels[1][:slots],
        indices=indices[:values],
        spans=spans,
        marks=marks,
        data=data,
    )


def _as_array(data: Array, spans: Array) -> Array:
    """The entries, with a null for whatever lies between two."""
    spans = spans[np.argsort(spans["start"], kind="stable")]
    starts = spans["start"].astype(np.int64)
    offsets = np.column_stack([starts + records.LENGTH_BYTES, starts + spans["size"]]).ravel()
    every_other = b"\x55" * (len(spans) // 4 + 1)
    buffers = [pa.py_buffer(part) for part in (every_other, offsets, data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
