"""One file group of a table, as sources to read and a format to write."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import Raw
from pyiceberg.io import FileIO
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.types import DecimalType, NestedField
from pyroaring import BitMap64

from compaction_assets.iceberg import columns, lineage, metrics, payloads, properties
from compaction_assets.iceberg.deletes.delete_index import DeleteIndex
from compaction_assets.iceberg.deletes.equality_deletes import EqualityMatcher
from compaction_assets.iceberg.deletes.position_deletes import (
    by_file,
    first_rows,
    positions_by_file,
    rows_deleted_by_position,
)
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES
from compaction_assets.iceberg.partitions import Partitioning
from compaction_assets.iceberg.projection import Projection
from compaction_assets.iceberg.sorting import TableSorting
from compaction_assets.model import Heartbeat
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.mask import RowMask
from compaction_assets.parquet.read.source import Source
from compaction_assets.parquet.write.output import WrittenFile
from compaction_assets.target import OpenGroup


class TableLayout:
    """How a table's data files are written. Building it refuses what cannot be."""

    def __init__(self, metadata: TableMetadata) -> None:
        schema = metadata.schema()
        self.schema_id = schema.schema_id
        self.schemas = [schema, *sorted(metadata.schemas, key=lambda old: -old.schema_id)]
        self.fields = columns.stored(schema.fields)
        self.leaves = list(columns.leaves(self.fields))
        columns.refuse_beyond_limits(self.leaves)
        sorted_ids = {field.source_id for field in metadata.sort_order().fields}
        self.modes = metrics.modes_for(self.leaves, metadata.properties, sorted_ids)
        self.has_lineage = metadata.format_version > 2
        if self.has_lineage:
            self.fields += lineage.FIELDS
            self.leaves += columns.leaves(lineage.FIELDS)
            self.modes += [metrics.NONE] * len(lineage.FIELDS)
        self.format = replace(
            properties.output_format(
                metadata.properties, columns.arrow_schema(self.fields), self.leaves
            ),
            dictionary_columns=_decimals_with_defaults(self.fields),
        )
        try:
            mapping = metadata.name_mapping()
        except ValueError as error:
            key = "schema.name-mapping.default"
            remedy = "set it to a valid name mapping"
            raise properties.bad_property(key, metadata.properties[key][:80], remedy) from error
        self.name_mapping = mapping.root if mapping else None


def _decimals_with_defaults(fields: Sequence[NestedField]) -> frozenset[int]:
    """The vectorized reader of Iceberg Java 1.10 fails on these unless they have a dictionary."""
    return frozenset(
        position
        for position, field in enumerate(fields)
        if isinstance(field.field_type, DecimalType)
        and (field.initial_default, field.write_default) != (None, None)
    )


def open_group(
    io: FileIO,
    layout: TableLayout,
    spec: Partitioning,
    group: payloads.GroupPayload,
    sorting: TableSorting,
    limits: Limits,
    heartbeat: Heartbeat,
) -> OpenGroup:
    inputs, deletes, by_position = group.inputs, group.deletes, BitMap64()
    matcher = _matcher(io, layout, spec, group, limits, heartbeat)
    if positions := [delete for delete in deletes if delete.content != EQUALITY_DELETES]:
        by_position = rows_deleted_by_position(io, inputs, positions, limits, heartbeat)
    equalities = (delete for delete in deletes if delete.content == EQUALITY_DELETES)
    dropped = by_position | matcher.deleted_rows(inputs, equalities)
    projection = Projection(layout.fields, layout.name_mapping, matcher.partition_values)
    sources = [
        Source(
            location=entry.location,
            size_bytes=entry.size_bytes,
            rows=entry.rows,
            map_columns=lineage.mapping_for(entry, projection)
            if layout.has_lineage
            else projection.map_columns,
            mask=RowMask(dropped, first) if dropped else None,
        )
        for entry, first in zip(inputs, first_rows(inputs), strict=True)
    ]

    def output_payload(written: WrittenFile) -> Raw:
        measured = metrics.measure(written, layout.leaves, layout.modes)
        return payloads.encode(payloads.OutputPayload(layout.schema_id, measured, sorting.order_id))

    in_order = sorting.arrangement.strategy == "binpack" and not sorting.arrangement.latest
    return OpenGroup(
        sources=() if group.only_if_deleted and not dropped else sources,
        output_format=layout.format,
        arrangement=sorting.arrangement,
        output_payload=output_payload,
        row_payload=bytes(payloads.encode(payloads.RowPayload.of(dropped, by_position, in_order))),
    )


def find_deleted_rows(
    io: FileIO,
    layout: TableLayout,
    spec: Partitioning,
    group: payloads.GroupPayload,
    sorting: TableSorting,
    limits: Limits,
    heartbeat: Heartbeat,
) -> OpenGroup:
    """For the light tier. It reads key columns at most, and the commit writes what it finds."""
    reached = [entry for entry in group.inputs if entry.location in group.reached_since]
    equalities = [delete for delete in group.deletes if delete.content == EQUALITY_DELETES]
    matcher = _matcher(io, layout, spec, group, limits, heartbeat)
    hits = by_file(matcher.deleted_rows(reached, equalities) if reached else BitMap64(), reached)
    index = DeleteIndex((d for d in group.deletes if d.content != EQUALITY_DELETES), {})
    own, shared = positions_by_file(io, group.inputs, index, limits, heartbeat)
    found = {
        location: payloads.DeletedRows(
            *(
                payloads.stored_bitmap(rows.get(location, BitMap64()))
                for rows in (hits, own, shared)
            )
        )
        for location in sorted({*hits, *own, *shared})
    }
    return OpenGroup(
        sources=(),
        output_format=layout.format,
        arrangement=sorting.arrangement,
        output_payload=lambda _: Raw(),
        row_payload=bytes(payloads.encode(found)),
    )


def _matcher(
    io: FileIO,
    layout: TableLayout,
    spec: Partitioning,
    group: payloads.GroupPayload,
    limits: Limits,
    heartbeat: Heartbeat,
) -> EqualityMatcher:
    identities = {
        field.source_id: field.native(value)
        for field, value in zip(spec.fields, group.partition_id[1], strict=True)
        if field.transform == "identity"
    }
    return EqualityMatcher(
        io=io,
        schemas=layout.schemas,
        name_mapping=layout.name_mapping,
        partition_values=identities,
        limits=limits,
        heartbeat=heartbeat,
    )
