"""A table's data files as sources to read, with their deleted rows masked."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from pyiceberg.io import FileIO
from pyiceberg.types import NestedField
from pyroaring import BitMap64

from compaction_assets.iceberg import lineage
from compaction_assets.iceberg.deletes.delete_index import DeleteIndex
from compaction_assets.iceberg.deletes.equality_deletes import EqualityMatcher
from compaction_assets.iceberg.deletes.position_deletes import rows_deleted_by_position
from compaction_assets.iceberg.foreign.copies import ParquetCopies
from compaction_assets.iceberg.layout import TableLayout
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, Entry, PartitionId
from compaction_assets.iceberg.partitions import Partitioning
from compaction_assets.iceberg.projection import Projection
from compaction_assets.model import Heartbeat
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.mask import RowMask
from compaction_assets.parquet.read.source import Source


class Masked(NamedTuple):
    """Rows are numbered across the sources."""

    sources: list[Source]
    dropped: BitMap64
    by_position: BitMap64


class LiveRows(ExitStack):
    """Its sources can be read for as long as it is open."""

    def __init__(
        self,
        io: FileIO,
        layout: TableLayout,
        specs: Mapping[int, Partitioning],
        limits: Limits,
        heartbeat: Heartbeat,
    ) -> None:
        super().__init__()
        self.io, self.layout, self.specs = io, layout, specs
        self.limits, self.heartbeat = limits, heartbeat
        self.readable = self.enter_context(ParquetCopies(io, limits, heartbeat)).of

    def of(
        self, inputs: Sequence[Entry], deletes: Sequence[Entry], fields: Sequence[NestedField]
    ) -> Masked:
        """`inputs` come a partition at a time. `fields` may end with those of row lineage."""
        positions = [self.readable(d) for d in deletes if d.content != EQUALITY_DELETES]
        equalities = [self.readable(d) for d in deletes if d.content == EQUALITY_DELETES]
        by_position = BitMap64()
        if positions:
            by_position = rows_deleted_by_position(
                self.io, inputs, positions, self.limits, self.heartbeat
            )
        index, dropped = DeleteIndex(equalities, self.specs), by_position.copy()
        has_lineage = tuple(fields[-len(lineage.FIELDS) :]) == lineage.FIELDS
        placed, first = [], 0
        for partition, own in groupby(map(self.readable, inputs), attrgetter("partition_id")):
            files, matcher = list(own), self.matcher(partition)
            if equalities:
                dropped |= matcher.deleted_rows(files, index.applying_to(files), first)
            projection = Projection(fields, self.layout.name_mapping, matcher.partition_values)
            for entry in files:
                placed.append((entry, projection, first))
                first += entry.rows
        sources = [
            Source(
                location=entry.location,
                size_bytes=entry.size_bytes,
                rows=entry.rows,
                map_columns=lineage.mapping_for(entry, projection)
                if has_lineage
                else projection.map_columns,
                mask=RowMask(dropped, first) if dropped else None,
            )
            for entry, projection, first in placed
        ]
        return Masked(sources, dropped, by_position)

    def matcher(self, partition: PartitionId) -> EqualityMatcher:
        spec_id, values = partition
        identities: dict[int, Any] = {
            field.source_id: field.native(value)
            for field, value in zip(self.specs[spec_id].fields, values, strict=True)
            if field.transform == "identity"
        }
        return EqualityMatcher(
            io=self.io,
            schemas=self.layout.schemas,
            name_mapping=self.layout.name_mapping,
            partition_values=identities,
            limits=self.limits,
            heartbeat=self.heartbeat,
        )
