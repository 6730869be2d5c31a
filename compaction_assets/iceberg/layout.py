"""The columns, metrics and Parquet settings of a table's data files."""

from collections.abc import Sequence
from dataclasses import replace

from pyiceberg.table.metadata import TableMetadata
from pyiceberg.types import DecimalType, NestedField

from compaction_assets.iceberg import columns, lineage, metrics, opaque, properties
from compaction_assets.iceberg.opaque import Shapes


class TableLayout:
    """How a table's data files are written. Building it refuses what cannot be."""

    def __init__(self, metadata: TableMetadata, shapes: Shapes | None = None) -> None:
        """`shapes` say how the files in hand store their variants."""
        schema = metadata.schema()
        self.schema_id = schema.schema_id
        self.schemas = [schema, *sorted(metadata.schemas, key=lambda old: -old.schema_id)]
        self.fields = opaque.shaped(columns.stored(schema.fields), shapes or {})
        self.leaves = list(columns.leaves(self.fields))
        columns.refuse_beyond_limits(self.leaves)
        sorted_ids = {field.source_id for field in metadata.sort_order().fields}
        self.modes = metrics.modes_for(self.leaves, metadata.properties, sorted_ids)
        self.has_opaque = any(leaf.kind == "opaque" for leaf in self.leaves)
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
        if self.has_opaque:
            self.format = opaque.annotating(self.format, self.fields, self.leaves)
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
