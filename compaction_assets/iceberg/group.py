"""One file group of a table, as sources to read and a format to write."""

from dataclasses import replace

from msgspec import UNSET, Raw
from pyiceberg.table.metadata import TableMetadata
from pyroaring import BitMap64

from compaction_assets.iceberg import metrics, opaque, payloads, warnings
from compaction_assets.iceberg.deletes.delete_index import DeleteIndex
from compaction_assets.iceberg.deletes.position_deletes import by_file, positions_by_file
from compaction_assets.iceberg.fan_out import SpecFanOut
from compaction_assets.iceberg.layout import TableLayout
from compaction_assets.iceberg.live_rows import LiveRows
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES
from compaction_assets.iceberg.sorting import TableSorting
from compaction_assets.parquet.write.output import WrittenFile
from compaction_assets.target import OpenGroup


def open_group(
    reader: LiveRows, metadata: TableMetadata, group: payloads.GroupPayload, sorting: TableSorting
) -> OpenGroup:
    layout, arrangement = reader.layout, sorting.arrangement
    if layout.has_opaque:
        files = list(map(reader.readable, group.inputs))
        layout = TableLayout(
            metadata, opaque.shapes_in(reader.io, files, layout.fields, reader.limits)
        )
    sources, dropped, by_position = reader.of(group.inputs, group.deletes, layout.fields)
    fan_out = SpecFanOut(metadata, reader.specs[group.new_spec[0]]) if group.new_spec else None
    wrong_sizes: dict[str, tuple[int, int]] = {}

    def note_size(location: str, recorded: int, found: int) -> None:
        wrong_sizes[location] = recorded, found

    sources = [replace(source, on_other_size=note_size) for source in sources]

    def output_payload(written: WrittenFile) -> Raw:
        measured = metrics.measure(written, layout.leaves, layout.modes)
        partition = fan_out.partition_at[written.location] if fan_out else None
        warning = warnings.of_sizes(wrong_sizes) if wrong_sizes else UNSET
        return payloads.encode(
            payloads.OutputPayload(layout.schema_id, measured, sorting.order_id, partition, warning)
        )

    in_order = arrangement.strategy == "binpack" and not (arrangement.latest or fan_out)
    return OpenGroup(
        sources=() if group.only_if_deleted and not dropped else sources,
        output_format=layout.format,
        arrangement=arrangement,
        output_payload=output_payload,
        row_payload=bytes(payloads.encode(payloads.RowPayload.of(dropped, by_position, in_order))),
        fan_out=fan_out,
    )


def find_deleted_rows(
    reader: LiveRows, group: payloads.GroupPayload, sorting: TableSorting
) -> OpenGroup:
    """For the light tier. It reads key columns at most, and the commit writes what it finds."""
    reached = [entry for entry in group.inputs if entry.location in group.reached_since]
    equalities = [delete for delete in group.deletes if delete.content == EQUALITY_DELETES]
    matcher = reader.matcher(group.partition_id)
    hits = by_file(matcher.deleted_rows(reached, equalities) if reached else BitMap64(), reached)
    index = DeleteIndex((d for d in group.deletes if d.content != EQUALITY_DELETES), {})
    own, shared = positions_by_file(reader.io, group.inputs, index, reader.limits, reader.heartbeat)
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
        output_format=reader.layout.format,
        arrangement=sorting.arrangement,
        output_payload=lambda _: Raw(),
        row_payload=bytes(payloads.encode(found)),
    )
