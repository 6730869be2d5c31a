"""Turn a policy's columns into keys for the rows of a directory's file group."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from compaction_assets.directory.schema.shapes import Column, Shape
from compaction_assets.engine import zorder
from compaction_assets.engine.ordering import Arrangement, SortKey
from compaction_assets.errors import InvalidPolicyError
from compaction_assets.planning import fingerprints
from compaction_assets.policy import Policy
from compaction_assets.policy.values import split_sort_term

_INT96 = np.dtype([("nanos", "<i8"), ("day", "<i4")])
_NANOS_PER_DAY = 86_400 * 10**9


def signature(policy: Policy) -> str:
    """Differs whenever the order of rows does. Refuses an order that cannot be had."""
    if policy.strategy != "binpack" and not policy.sort_by:
        raise InvalidPolicyError("A directory has no sort order to fall back on. Give sort_by.")
    if policy.strategy == "zorder" and len(policy.sort_by) > zorder.MAX_COLUMNS:
        raise InvalidPolicyError(f"Give at most {zorder.MAX_COLUMNS} columns for a z-order.")
    return fingerprints.signature(policy, str(policy.sort_by))


def missing_sort_column(shape: Shape, policy: Policy) -> str | None:
    known = dict(_sortable(shape)) if policy.sort_by else {}
    names = (split_sort_term(term, known)[0] for term in policy.sort_by)
    return next((name for name in names if name not in known), None)


def missing_key_column(shape: Shape, policy: Policy) -> str | None:
    """All rows of a file without it would count as one key, or as the oldest."""
    if not policy.latest_by:
        return None
    known = dict(_sortable(shape))
    return next((n for n in (*policy.deduplicate_by, policy.latest_by) if n not in known), None)


def arrangement_of(union: Shape, policy: Policy) -> Arrangement:
    known = dict(_sortable(union)) if signature(policy) else {}
    terms = [split_sort_term(term, known) for term in policy.sort_by]
    # A column that only other file groups have is null in all of this one's rows.
    keys = [_key(*known[name], *order) for name, *order in terms if name in known]
    return Arrangement(
        strategy=policy.strategy if keys else "binpack",
        keys=keys,
        unique_keys=[_key(*known[name]) for name in policy.deduplicate_by],
        latest=_key(*known[policy.latest_by]) if policy.latest_by else None,
    )


def _sortable(
    columns: Shape, prefix: str = "", path: tuple[int, ...] = ()
) -> Iterator[tuple[str, tuple[Column, tuple[int, ...]]]]:
    for position, column in enumerate(columns):
        if column.leaf:
            yield prefix + column.name, (column, (*path, position))
        elif column.kind == "struct":
            yield from _sortable(column.children, f"{prefix}{column.name}.", (*path, position))


def _key(
    column: Column, path: tuple[int, ...], descending: bool = False, nulls_first: bool = True
) -> SortKey:
    top, *below = path

    def extract(array: Any) -> Any:
        values = pc.struct_field(array, below) if below else array
        return _instants(values) if column.leaf and column.leaf.name == "INT96" else values

    is_plain = not below and column.leaf is not None and column.leaf.has_bounds
    return SortKey(top, extract, descending, nulls_first, is_plain)


def _instants(int96: Any) -> Any:
    """Bytes that compare as the instants do. Some writers count back from the day's start."""
    stored = np.frombuffer(int96.buffers()[1], _INT96, len(int96), 12 * int96.offset)
    days, nanos = np.divmod(stored["nanos"], _NANOS_PER_DAY)
    ordered = np.empty(len(int96), [("day", ">u4"), ("nanos", ">u8")])
    ordered["day"], ordered["nanos"] = stored["day"] + days + 2**31, nanos
    keys = pa.Array.from_buffers(int96.type, len(int96), [None, pa.py_buffer(ordered.tobytes())])
    return pc.if_else(int96.is_valid(), keys, None)
