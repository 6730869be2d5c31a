"""Work out from a file's metrics a range that encloses its sort keys. Only planning trusts it."""

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from pyiceberg.transforms import IdentityTransform

from compaction_assets.engine.ordering import AFTER_ALL, BEFORE_ALL
from compaction_assets.engine.runs import KeyRange
from compaction_assets.iceberg import values
from compaction_assets.iceberg.sorting import SortTerm

_WIDTHS = {
    "boolean": (1,),
    "int": (4,),
    "date": (4,),
    "float": (4,),
    "long": (4, 8),
    "double": (4, 8),
}


def key_range(
    terms: Sequence[SortTerm],
    rows: int,
    lower: Mapping[int, bytes],
    upper: Mapping[int, bytes],
    nulls: Mapping[int, int],
    nans: Mapping[int, int],
) -> KeyRange | None:
    """Each column's extremes enclose a key of several, if loosely."""
    firsts: list[Any] = []
    lasts: list[Any] = []
    for term in terms:
        field_id, kind = term.source.field_id, values.kind_of(term.source.field_type)
        found: list[Any] | None = []
        if nulls.get(field_id) != rows:
            found = _bounds(term, lower.get(field_id), upper.get(field_id))
        if found is None:
            return ((*firsts, BEFORE_ALL), (*lasts, AFTER_ALL)) if firsts else None
        if nulls.get(field_id) != 0 and not term.is_never_null:
            found.append(None)
        if values.is_float(kind) and nans.get(field_id) != 0:
            found.append(math.nan)
        places = [term.key.place(value) for value in found or [None]]
        firsts.append(min(places))
        lasts.append(max(places))
    return tuple(firsts), tuple(lasts)


def _bounds(term: SortTerm, lower: bytes | None, upper: bytes | None) -> list[Any] | None:
    kind = values.kind_of(term.source.field_type)
    is_identity = isinstance(term.transform, IdentityTransform)
    if lower is None or upper is None or not (is_identity or term.transform.preserves_order):
        return None
    widths = _WIDTHS.get(kind, (8,) if kind.startswith("time") else None)
    if (widths and not {len(lower), len(upper)} <= set(widths)) or (
        kind == "decimal" and not is_identity
    ):
        return None
    try:
        least, most = values.from_bytes(kind, lower), values.from_bytes(kind, upper)
        if not least <= most or not values.readers_agree_on_order(kind, least, most):
            return None
        if values.is_float(kind):
            return [least or -0.0, most or 0.0]
        transform = term.transform.transform(term.source.field_type)
        return [least, most] if is_identity else [transform(least), transform(most)]
    except (ValueError, LookupError, OverflowError, struct.error):
        return None
