"""File groups that take files of many partitions, so that each new partition gets few files."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Raw

from compaction_assets import histogram
from compaction_assets.model import FileGroup, InputFile, PartitionSize
from compaction_assets.planning import tiny_targets
from compaction_assets.planning.fingerprints import fingerprint_for
from compaction_assets.planning.rules import Rules

Keyed = tuple[str, InputFile]
"""A file after its partition's key."""


def pools(files: Iterable[Keyed], max_bytes: int) -> dict[str, list[list[Keyed]]]:
    """By their first key. Neighbours stay together, since their rows mostly end up together."""
    found: dict[str, list[list[Keyed]]] = defaultdict(list)
    pool: list[Keyed] = []
    room = -1
    for key, file in files:
        if file.size_bytes > room:
            pool, room = [], max_bytes
            found[key].append(pool)
        pool.append((key, file))
        room -= file.size_bytes
    return found


def moving_group(index: int, pool: Sequence[Keyed], rules: Rules, payload: Raw) -> FileGroup:
    sizes: dict[str, list[int]] = defaultdict(list)
    for key, file in pool:
        sizes[key].append(file.size_bytes)
    size_bytes = sum(file.size_bytes for _, file in pool)
    return FileGroup(
        index=index,
        partition=pool[0][0],
        locations=tuple(file.location for _, file in pool),
        size_bytes=size_bytes,
        rows=sum(file.rows for _, file in pool),
        target_file_bytes=tiny_targets.cut_at(size_bytes, rules.target_bytes),
        sizes=histogram.of(file.size_bytes for _, file in pool),
        fingerprint=fingerprint_for((), rules),
        payload=payload,
        moved_from={
            key: PartitionSize(files=len(own), size_bytes=sum(own), sizes=histogram.of(own))
            for key, own in sizes.items()
        },
    )
