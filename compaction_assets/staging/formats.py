"""The files in the staging folder, with every key spelled out.

Users' storage holds these, so the keys never change, whatever `model` calls its values. A new key
needs a default, which older releases must be right to assume. Anything else needs a new version.

Version 2 adds the light tier and repartitioning.
All else is written as version 1, so that older releases can read it.
"""

from typing import Any, TypeVar

from msgspec import Raw, Struct, convert, field

from compaction_assets import model
from compaction_assets.report import Work
from compaction_assets.storage import envelope

VERSION = 2

Value = TypeVar("Value")


class _Owner(Struct):
    machine: str | None
    process_id: int | None
    process_started_at: float | None
    run_id: str | None


class _PartitionSize(Struct):
    files: int
    size_bytes: int
    sizes: tuple[int, ...] = ()
    delete_files: int = 0


class _Rewrite(Struct):
    id: str
    target_id: str
    branch: str
    started_at: float
    owner: _Owner
    all_or_nothing: bool
    output_folders: tuple[str, ...]
    partitions: dict[str, _PartitionSize]
    payload: Raw = field(name="notes")
    changes_rows: bool = False
    commit_batch: int = 0
    tier: model.Tier = "rewrite"
    repartitions: bool = False


class _FileGroup(Struct):
    index: int
    partition: str
    locations: tuple[str, ...]
    size_bytes: int
    rows: int
    target_file_bytes: int
    fingerprint: str = field(name="mark")
    payload: Raw = field(name="notes")
    runs: int = 0
    sizes: tuple[int, ...] = ()
    tier: model.Tier = "rewrite"
    moved_from: dict[str, _PartitionSize] = {}


class _OutputFile(Struct):
    location: str
    size_bytes: int
    rows: int
    payload: Raw = field(name="notes")
    moved_to: str | None = None


class _RewrittenGroup(Struct):
    group: _FileGroup
    outputs: tuple[_OutputFile, ...]
    work: Work
    """A public type, so its names are fixed already."""
    payload: bytes = field(name="notes", default=b"{}")


class _StagedRecord(Struct):
    rewrite: _Rewrite
    groups: tuple[_RewrittenGroup, ...]


_STORED_AS: dict[Any, Any] = {
    None: None,
    model.Rewrite: _Rewrite,
    model.StagedRecord: _StagedRecord,
    list[model.FileGroup]: list[_FileGroup],
    list[model.RewrittenGroup]: list[_RewrittenGroup],
}


def encode(value: Value | None, value_type: type[Value] | None) -> bytes:
    stored = convert(value, _STORED_AS[value_type], from_attributes=True)
    rewrite = getattr(stored, "rewrite", stored)
    is_newer = isinstance(rewrite, _Rewrite) and (rewrite.tier == "light" or rewrite.repartitions)
    return envelope.wrap(stored, VERSION if is_newer else 1)


def decode(data: bytes, value_type: type[Value]) -> Value:
    """Raises as `envelope.unwrap` does."""
    stored = envelope.unwrap(data, _STORED_AS[value_type], VERSION)
    return convert(stored, value_type, from_attributes=True)
