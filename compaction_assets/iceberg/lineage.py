"""Row lineage (v3). A row inherits its id and sequence number, so a rewrite must store them."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.types import LongType, NestedField

from compaction_assets.iceberg.manifests.entries import Entry
from compaction_assets.iceberg.projection import Projection
from compaction_assets.parquet.read.source import ColumnMapping

FIELDS = (
    NestedField(2147483540, "_row_id", LongType()),
    NestedField(2147483539, "_last_updated_sequence_number", LongType()),
)


def mapping_for(entry: Entry, projection: Projection) -> Callable[[pa.Schema], list[ColumnMapping]]:
    """The projection's last columns are `FIELDS`. Stored values stay, and nulls are filled."""
    first_row_id = entry.first_row_id
    if first_row_id is None:
        return projection.map_columns

    def ids(rows: range) -> Any:
        return pa.arange(first_row_id + rows.start, first_row_id + rows.stop)

    def ages(rows: range) -> Any:
        return pa.repeat(pa.scalar(entry.sequence_number, pa.int64()), len(rows))

    def map_columns(file_schema: pa.Schema) -> list[ColumnMapping]:
        *columns, stored_ids, stored_ages = projection.map_columns(file_schema)
        return [*columns, _filled(stored_ids, ids), _filled(stored_ages, ages)]

    return map_columns


def _filled(stored: ColumnMapping, implied: Callable[[range], Any]) -> ColumnMapping:
    def convert(values: Any, rows: range) -> Any:
        if values is None:
            return implied(rows)
        return pc.coalesce(stored.convert(values, rows), implied(rows))

    return ColumnMapping(stored.position, convert)
