"""What a plan remembers of a table, so that the commit need not read the same manifests again.

These are part of a staged record's versioned format.
"""

import msgspec
from pyroaring import BitMap64

from compaction_assets.iceberg.manifests.entries import Entry, PartitionId
from compaction_assets.iceberg.metrics import Metrics
from compaction_assets.iceberg.partitions import Values


class GroupPayload(msgspec.Struct, frozen=True, omit_defaults=True):
    format_version: int
    base_sequence_number: int
    inputs: tuple[Entry, ...]
    deletes: tuple[Entry, ...]
    """Those that apply to any input. In the light tier, those to replace."""
    reached_since: dict[str, int] = {}
    """In the light tier, for each input whose bounds allow for an equality delete, the sequence
    number of the oldest such."""
    only_if_deleted: bool = False
    """Whether the inputs stay, should no row of theirs turn out to be deleted."""
    new_spec: tuple[int, str] | None = None
    """The identity of the spec that the rows move to. The inputs may then be of any partitions."""

    @property
    def partition_ids(self) -> set[PartitionId]:
        return {entry.partition_id for entry in self.inputs or self.deletes[:1]}

    @property
    def partition_id(self) -> PartitionId:
        return (self.inputs or self.deletes)[0].partition_id


class SharedPayload(msgspec.Struct, frozen=True, omit_defaults=True):
    format_version: int
    base_snapshot_id: int | None
    last_sequence_number: int
    manifests: frozenset[str]
    """The digests of the base's manifests that have live entries."""
    entries: tuple[Entry, ...]
    """Every delete that may apply in a planned partition, and all data files of such partitions."""
    whole_partitions: tuple[PartitionId, ...] = ()
    """Those whose data files are all among the entries."""
    purges: bool = False


class RowPayload(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a rewrite did with its inputs' rows, which are numbered across the group."""

    dropped: bytes = b""
    """A portable 64-bit Roaring bitmap, or nothing for no rows."""
    by_equality_alone: bytes = b""
    in_order: bool = False
    """Whether the outputs hold all other rows, in their order."""

    @classmethod
    def of(cls, dropped: BitMap64, by_position: BitMap64, in_order: bool) -> "RowPayload":
        return cls(stored_bitmap(dropped), stored_bitmap(dropped - by_position), in_order)

    @property
    def dropped_rows(self) -> BitMap64:
        return loaded_bitmap(self.dropped)

    @property
    def dropped_by_position(self) -> BitMap64:
        return loaded_bitmap(self.dropped) - loaded_bitmap(self.by_equality_alone)


class DeletedRows(msgspec.Struct, frozen=True):
    """What the light tier found deleted from one data file, by position in it."""

    by_equality: bytes
    by_own: bytes
    """By a vector, or by position files that name no other data file."""
    by_shared: bytes


class OutputPayload(msgspec.Struct, frozen=True):
    schema_id: int
    metrics: Metrics
    sort_order_id: int | None = None
    partition: Values | None = None
    """In its group's `new_spec`."""
    warning: str | msgspec.UnsetType = msgspec.UNSET
    """Of what the rewrite met, for the commit to report."""


class _Warned(msgspec.Struct):
    warning: str = ""


def encode(
    payload: GroupPayload | SharedPayload | RowPayload | OutputPayload | dict[str, DeletedRows],
) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(payload))


def warning_in(output_payload: msgspec.Raw) -> str:
    return msgspec.json.decode(output_payload, type=_Warned).warning


def stored_bitmap(rows: BitMap64) -> bytes:
    rows.run_optimize()
    return rows.serialize() if rows else b""


def loaded_bitmap(data: bytes) -> BitMap64:
    return BitMap64.deserialize(data) if data else BitMap64()


row_payload = msgspec.json.Decoder(RowPayload).decode
deleted_rows = msgspec.json.Decoder(dict[str, DeletedRows]).decode
group_payload = msgspec.json.Decoder(GroupPayload).decode
shared_payload = msgspec.json.Decoder(SharedPayload).decode
output_payload = msgspec.json.Decoder(OutputPayload).decode
