"""One file group of a table, as sources to read and a format to write."""

from msgspec import Raw
from pyiceberg.table.metadata import TableMetadata

from compaction_assets.iceberg import columns, metrics, notes, properties
from compaction_assets.iceberg.partitions import Partitioning
from compaction_assets.iceberg.projection import Projection
from compaction_assets.parquet.output import WrittenFile
from compaction_assets.parquet.source import Source


class TableLayout:
    """How a table's data files are written. Building it refuses what cannot be."""

    def __init__(self, metadata: TableMetadata) -> None:
        schema = metadata.schema()
        self.schema_id = schema.schema_id
        self.fields = columns.stored(schema.fields)
        self.leaves = list(columns.leaves(self.fields))
        sorted_ids = {field.source_id for field in metadata.sort_order().fields}
        self.modes = metrics.modes_for(self.leaves, metadata.properties, sorted_ids)
        self.format = properties.output_format(
            metadata.properties, columns.arrow_schema(self.fields), self.leaves
        )
        try:
            mapping = metadata.name_mapping()
        except ValueError as error:
            key = "schema.name-mapping.default"
            remedy = "set it to a valid name mapping"
            raise properties.bad_property(key, metadata.properties[key][:80], remedy) from error
        self.name_mapping = mapping.root if mapping else None


class TableGroup:
    def __init__(self, layout: TableLayout, spec: Partitioning, group: notes.GroupNotes) -> None:
        self._layout, self._group = layout, group
        self.output_format = layout.format
        identities = {
            field.source_id: field.native(value)
            for field, value in zip(spec.fields, group.inputs[0].partition, strict=True)
            if field.transform == "identity"
        }
        self._projection = Projection(layout.fields, layout.name_mapping, identities)

    def sources(self) -> list[Source]:
        return [
            Source(
                location=entry.location,
                size_bytes=entry.size_bytes,
                rows=entry.rows,
                map_columns=self._projection.map_columns,
            )
            for entry in self._group.inputs
        ]

    def describe(self, written: WrittenFile) -> Raw:
        layout = self._layout
        measured = metrics.measure(written, layout.leaves, layout.modes)
        return notes.encode(notes.OutputNotes(layout.schema_id, measured))
