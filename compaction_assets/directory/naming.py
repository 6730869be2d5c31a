"""Which partition a file belongs to, and what a partition's outputs are called."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import count

from compaction_assets.directory.journal import SwappedGroup
from compaction_assets.directory.stores.store import name_of

EXTENSION = ".parquet"
# Hive and Trino give no extension. Any other may mark a copy, or a file that is being written.
_OTHER_NAME = re.compile(
    r"[^.]+|.+\.(parquet|parq|pq|pqt|c\d{3})(\.(gzip|gz|snappy|zstd|zst|lz4|brotli))?",
    re.DOTALL | re.IGNORECASE,
)
_PART = re.compile(r"(.+)_pt\d{3,}\.parquet", re.DOTALL)
_NUMBER_OR_ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|([0-9]+)")
# File systems allow 255, and a part's ending needs room.
_MAX_NAME_BYTES = 200


def is_hidden(name: str) -> bool:
    """As Spark decides it, for which `_day=1` is a partition."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def may_be_parquet(name: str) -> bool:
    return name.endswith(EXTENSION) or bool(_OTHER_NAME.fullmatch(name))


def temporary(name: str) -> str:
    return f".{name}.tmp"


def folder_partition(folder: str) -> str:
    # A reader could take `day=1.parquet` for a partition, or `*` for a glob.
    return _usable(re.sub(r"[^\w.-]", "_", name_of(folder)))


def pattern_partition(parts: Sequence[str]) -> str:
    return _usable("_".join(part for part in parts if part))


def partitions_named_by(name: str) -> list[str]:
    """The partitions of which a file could be an output, going by its name."""
    part = _PART.fullmatch(name)
    return [*([part[1]] if part else []), name.removesuffix(EXTENSION)]


def is_dated(parts: Sequence[str]) -> bool:
    """A name such as `202605_query` is given to merged files. `users` could be anything."""
    return any(re.fullmatch(r"(19|20)\d\d[_-]?[01]\d([_-]?\d\d)*", part) for part in parts)


def in_numeric_order(name: str) -> str:
    """A sort key that puts `part.2` before `part.10`. The digits of a UUID are no numbers."""
    return _NUMBER_OR_ID.sub(lambda found: found[1].zfill(24) if found[1] else found[0], name)


def is_part(name: str, partition: str) -> bool:
    return bool((part := _PART.fullmatch(name)) and part[1] == partition)


def free_parts(partition: str, taken: Container[str]) -> Iterator[str]:
    names = (f"{partition}_pt{number:03}{EXTENSION}" for number in count(1))
    return (name for name in names if name not in taken and _checksum(name) not in taken)


def name_outputs(
    partition: str, groups: Sequence[SwappedGroup], present: Container[str], *, are_all_files: bool
) -> None:
    """An output replaces only an input of its own group, and only as the last to be promoted.

    Any other input may have rows in an output that readers cannot see yet.
    """
    whole = partition + EXTENSION
    if are_all_files and sum(len(group.outputs) for group in groups) == 1:
        is_held = whole in present and whole not in groups[0].inputs
        if not is_held and _checksum(whole) not in present:
            groups[0].outputs[0].name = whole
            return
    free = free_parts(partition, present)
    for group in groups:
        own = [n for n in group.inputs if is_part(n, partition) and _checksum(n) not in present]
        first, *others = group.outputs
        first.name = min(own) if own else next(free)
        for output in others:
            output.name = next(free)
        group.outputs = [*others, first]


def _checksum(name: str) -> str:
    """Hadoop's file beside it, by which Spark would find new content corrupt."""
    return f".{name}.crc"


def _usable(name: str) -> str:
    return name.lstrip("._").encode()[:_MAX_NAME_BYTES].decode(errors="ignore") or "data"
