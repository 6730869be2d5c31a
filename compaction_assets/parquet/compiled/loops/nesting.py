"""Check that the levels of a leaf inside lists or maps describe rows that can exist."""

from typing import Any

from compaction_assets.parquet.compiled.loops.memory import (
    Bytes,
    loop,
    require,
    scratch,
    signed,
)

_MULTIPLIER = 1_000_003


@loop
def check(leaf: Any, repeated: Bytes, defined: Bytes, chunk: Any) -> None:
    """It also notes the shapes that the chunk has in common with its neighbours'."""
    # By repetition level, the definition level at which that list has an item.
    needed, depth = scratch(64), 0
    needed[0] = 0
    for level in range(leaf.max_definition + 1):
        if leaf.item_levels >> level & 1:
            depth += 1
            needed[depth] = level
    rows = last = 0
    is_sound = repeated[0] == 0
    for slot in range(len(repeated)):
        # A list can only go on if it had an item, and then has another.
        is_sound &= min(last, signed(defined[slot])) >= needed[repeated[slot]]
        rows, last = rows + (repeated[slot] == 0), signed(defined[slot])
    require(is_sound and rows == chunk.rows)
    chunk.shape_before = _shape(repeated, defined, leaf.repetition_before, leaf.definition_before)
    chunk.shape_after = _shape(repeated, defined, leaf.repetition_after, leaf.definition_after)


@loop
def _shape(repeated: Bytes, defined: Bytes, repetition: int, definition: int) -> int:
    """A hash of the levels, as far down as an ancestor that has these."""
    shape = 0
    for slot in range(len(repeated) if repetition else 0):
        if repeated[slot] <= repetition:
            levels = signed(repeated[slot]) << 8 | min(signed(defined[slot]), definition)
            shape = shape * _MULTIPLIER ^ levels + 1
    return shape
