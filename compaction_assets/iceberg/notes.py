"""What a plan remembers of a table, so that the commit need not read the same manifests again.

These are part of a staged record's versioned format.
"""

import msgspec

from compaction_assets.iceberg.entries import Entry, PartitionId
from compaction_assets.iceberg.metrics import Metrics


class GroupNotes(msgspec.Struct, frozen=True):
    format_version: int
    base_sequence_number: int
    inputs: tuple[Entry, ...]
    deletes: tuple[Entry, ...]
    """Those that apply to any input."""

    @property
    def partition_id(self) -> PartitionId:
        return self.inputs[0].partition_id


class SharedNotes(msgspec.Struct, frozen=True):
    format_version: int
    base_snapshot_id: int | None
    last_sequence_number: int
    manifests: frozenset[str]
    """The digests of the base's manifests that have live entries."""
    entries: tuple[Entry, ...]
    """Every delete that may apply in a planned partition, and all data files of such partitions."""


class OutputNotes(msgspec.Struct, frozen=True):
    schema_id: int
    metrics: Metrics


def encode(notes: GroupNotes | SharedNotes | OutputNotes) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(notes))


group_notes = msgspec.json.Decoder(GroupNotes).decode
shared_notes = msgspec.json.Decoder(SharedNotes).decode
output_notes = msgspec.json.Decoder(OutputNotes).decode
