"""A file's column metrics. Scans skip files by them and DELETE drops files by them.

So a bound is either certain or left out.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from compaction_assets.iceberg import properties as table_properties
from compaction_assets.iceberg import values
from compaction_assets.iceberg.columns import Leaf
from compaction_assets.iceberg.values import Native
from compaction_assets.parquet.format.page_index import successor
from compaction_assets.parquet.write.output import ColumnSummary, WrittenFile

_PREFIX = "write.metadata.metrics."
_MODE = re.compile(r"none|counts|full|truncate\(0*([1-9]\d*)\)")


class Metrics(msgspec.Struct, omit_defaults=True):
    """By field id, under the spec's names."""

    column_sizes: dict[int, int] = {}
    value_counts: dict[int, int] = {}
    null_value_counts: dict[int, int] = {}
    nan_value_counts: dict[int, int] = {}
    lower_bounds: dict[int, bytes] = {}
    upper_bounds: dict[int, bytes] = {}
    split_offsets: list[int] = []


@dataclass(frozen=True, slots=True)
class Mode:
    counts: bool
    bounds: bool
    length: int | None = None


NONE, FULL, _DEFAULT = Mode(False, False), Mode(True, True), Mode(True, True, 16)


def modes_for(
    leaves: Sequence[Leaf], properties: Mapping[str, str], sorted_ids: Collection[int]
) -> list[Mode]:
    default = _mode(properties, "default") or (f"{_PREFIX}default" in properties and _DEFAULT)
    inferred = table_properties.number(
        properties, f"{_PREFIX}max-inferred-column-defaults", 100, least=0
    )
    # One wide struct must not use up the allowance of the top-level columns after it.
    favoured = set(sorted(leaves, key=lambda leaf: leaf.depth)[:inferred])
    modes = []
    for leaf in leaves:
        mode = default or (_DEFAULT if leaf in favoured else NONE)
        if leaf.field_id in sorted_ids and not mode.bounds:
            mode = _DEFAULT
        mode = _mode(properties, f"column.{leaf.name}") or mode
        if not table_properties.keeps_statistics(properties, leaf):
            mode = Mode(mode.counts, bounds=False)
        modes.append(NONE if leaf.kind == "opaque" else mode)
    return modes


def invalid_modes(properties: Mapping[str, str]) -> Iterator[str]:
    """Java's writers only warn of these, so a table can have had one for years."""
    for key, text in sorted(properties.items()):
        name = key.removeprefix(_PREFIX)
        is_mode = key.startswith(f"{_PREFIX}column.") or key == f"{_PREFIX}default"
        if is_mode and not _mode(properties, name):
            instead = "truncate(16)" if name == "default" else "the default mode"
            yield (
                f"The table property {key} cannot be {text!r}, so {instead} is used. "
                "Choose none, counts, truncate(N) or full."
            )


def measure(file: WrittenFile, leaves: Sequence[Leaf], modes: Sequence[Mode]) -> Metrics:
    metrics = Metrics(split_offsets=list(file.row_group_offsets))
    for leaf, mode, column in zip(leaves, modes, file.columns, strict=True):
        if not mode.counts:
            continue
        metrics.column_sizes[leaf.field_id] = column.size_bytes
        if leaf.is_repeated:
            continue
        metrics.value_counts[leaf.field_id] = column.values
        if column.nulls is not None:
            metrics.null_value_counts[leaf.field_id] = column.nulls
        if column.nans is not None:
            metrics.nan_value_counts[leaf.field_id] = column.nans
        if mode.bounds and (extremes := _extremes(leaf.kind, column)):
            lower, upper = extremes
            if mode.length and leaf.kind in ("string", "binary"):
                lower = lower[: mode.length]
                upper = upper if len(upper) <= mode.length else successor(upper[: mode.length])
            metrics.lower_bounds[leaf.field_id] = values.to_bytes(leaf.kind, lower)
            # To DuckDB NaN is the greatest value, and it would skip the file by an upper bound.
            if upper is not None and not column.nans:
                metrics.upper_bounds[leaf.field_id] = values.to_bytes(leaf.kind, upper)
    return metrics


def _mode(properties: Mapping[str, str], name: str) -> Mode | None:
    if not (mode := _MODE.fullmatch(properties.get(_PREFIX + name, "").strip().lower())):
        return None
    return Mode(mode[0] != "none", mode[0] not in ("none", "counts"), int(mode[1] or 0) or None)


def _extremes(kind: str, column: ColumnSummary) -> tuple[Native, Native] | None:
    # Java takes a missing NaN count for zero, and would then match NaN rows by these bounds.
    if not column.bounds or (values.is_float(kind) and column.nans is None):
        return None
    try:
        bounds = [values.from_bytes(kind, b) if isinstance(b, bytes) else b for b in column.bounds]
    except UnicodeDecodeError:
        return None
    lower, upper = values.extremes(kind, bounds)
    return (lower, upper) if values.readers_agree_on_order(kind, lower, upper) else None
