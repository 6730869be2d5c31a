"""Arrays for the compiled loops."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, starmap, takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from compaction_assets.parquet.compiled import records
from compaction_assets.parquet.format import structs
from compaction_assets.parquet.format.leaves import LeafColumn

Array = Any
# Arrow reuses large blocks, where numpy's would be fresh each time, and cost page faults.
_POOLED_BYTES = 2**16
NO_BYTES = np.empty(0, np.uint8)


def empty(count: int, dtype: Any = np.uint8) -> Array:
    return several((count, dtype))[0]


def several(*shapes: tuple[int, Any]) -> list[Array]:
    """By count and type, in one allocation, since each lets other threads have the interpreter."""
    sizes = [-(-count * np.dtype(dtype).itemsize // 64) * 64 for count, dtype in shapes]
    total = sum(sizes)
    buffer = pa.allocate_buffer(total) if total > _POOLED_BYTES else np.empty(total, np.uint8)
    starts = accumulate(sizes, initial=0)
    return [np.frombuffer(buffer, dtype, count, next(starts)) for count, dtype in shapes]


def zeros(count: int, dtype: Any) -> Array:
    array = empty(count, dtype)
    array.fill(0)
    return array


def joined(tables: list[Array]) -> Array:
    # numpy would compare the tables' fields, each time.
    return np.concatenate([table.view(np.int64) for table in tables]).view(tables[0].dtype)


def leaf_table(leaves: list[LeafColumn]) -> Array:
    shared = [(0, 0), *starmap(_shared_levels, pairwise(leaves)), (0, 0)]
    rows = [
        (
            position,
            leaf.element.type,
            leaf.width or 0,
            _order_of(leaf),
            *_levels(leaf.repetitions),
            _item_levels(leaf),
            *shared[position],
            *shared[position + 1],
        )
        for position, leaf in enumerate(leaves)
    ]
    return np.array(rows, records.LEAF)


def _levels(steps: Sequence[int | None]) -> tuple[int, int]:
    """The greatest repetition and definition levels, at the end of a path."""
    return steps.count(structs.REPEATED), len(steps) - steps.count(structs.REQUIRED)


def _shared_levels(first: LeafColumn, second: LeafColumn) -> tuple[int, int]:
    steps = takewhile(
        lambda names: names[0] == names[1], zip(first.path, second.path, strict=False)
    )
    return _levels(first.repetitions[: len(list(steps))])


def _item_levels(leaf: LeafColumn) -> int:
    steps = [step for step in leaf.repetitions if step != structs.REQUIRED]
    levels = enumerate(steps[: records.MAX_DEFINITION], 1)
    return sum(1 << level for level, step in levels if step == structs.REPEATED)


def _order_of(leaf: LeafColumn) -> int:
    logical = leaf.element.logical_type or structs.LogicalType()
    if leaf.is_float:
        return records.FLOATING
    if leaf.element.type in (structs.BYTE_ARRAY, structs.FIXED_LEN_BYTE_ARRAY):
        return records.SIGNED_BYTEWISE if leaf.is_decimal else records.BYTEWISE
    return records.UNSIGNED if logical.integer and not logical.integer.is_signed else records.SIGNED
