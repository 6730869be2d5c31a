"""Carry variant, geometry and geography columns over: as their bytes, under their annotations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import msgspec
import pyarrow as pa
from pyiceberg.io import FileIO
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, StructType

from compaction_assets.errors import UnsupportedTableError
from compaction_assets.iceberg import columns
from compaction_assets.iceberg.compat.types import OpaqueType
from compaction_assets.iceberg.manifests.entries import Entry
from compaction_assets.iceberg.refusals import unsupported
from compaction_assets.parquet.format import structs
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.input_file import InputFile
from compaction_assets.parquet.read.reader import SchemaCache, SourceReader
from compaction_assets.parquet.read.source import Source, reading
from compaction_assets.parquet.write.output import OutputFormat

Shapes = Mapping[int, pa.StructType]
"""How variants are stored, by field id."""

_UNSHREDDED = pa.struct(
    [pa.field(name, pa.large_binary(), False) for name in ("metadata", "value")]
)
_ALGORITHMS = ("spherical", "vincenty", "thomas", "andoyer", "karney")
_USUAL_CRS = "OGC:CRS84"


def shaped(fields: Iterable[NestedField], shapes: Shapes) -> list[NestedField]:
    """The same fields, with each variant knowing how it is stored."""
    return [
        field
        if (kind := _shaped(field, shapes)) is field.field_type
        else field.model_copy(update={"field_type": kind})
        for field in fields
    ]


def shapes_in(
    io: FileIO, files: Sequence[Entry], fields: Sequence[NestedField], limits: Limits
) -> Shapes:
    """Refuses files that shred a variant differently."""
    variants = {field.field_id: field.name for field in _opaque(fields) if _is_variant(field)}
    found: dict[int, tuple[pa.StructType, str]] = {}
    cache = SchemaCache()
    for entry in files if variants else ():
        source = Source(
            location=entry.location,
            size_bytes=entry.size_bytes,
            rows=entry.rows,
            map_columns=lambda _: (),
        )
        with (
            closing(InputFile(io, entry.location, entry.size_bytes)) as file,
            reading(entry.location),
        ):
            for field_id, shape in _stored(
                SourceReader(source, file, limits, cache).schema, variants
            ):
                known, other = found.setdefault(field_id, (shape, entry.location))
                if not known.equals(shape):
                    raise UnsupportedTableError(
                        f"{entry.location} and {other} shred the variant column "
                        f"{variants[field_id]!r} differently, so they cannot be merged. They were "
                        "left as they are. Rewrite them with another engine, or set "
                        "partial_progress to go on with the other file groups."
                    )
    return {field_id: shape for field_id, (shape, _) in found.items()}


def annotating(
    format: OutputFormat, fields: Sequence[NestedField], leaves: Sequence[columns.Leaf]
) -> OutputFormat:
    annotations = {field.field_id: _annotation(field) for field in _opaque(fields)}
    spatial = {field_id for field_id, logical in annotations.items() if logical.variant is None}

    def relabel(footer: structs.FileMetaData) -> structs.FileMetaData:
        schema = [
            msgspec.structs.replace(element, logical_type=annotations[element.field_id])
            if element.field_id in annotations
            else element
            for element in footer.schema
        ]
        return msgspec.structs.replace(footer, schema=schema)

    unordered = frozenset(at for at, leaf in enumerate(leaves) if leaf.field_id in spatial)
    return replace(format, relabel=relabel, unordered_leaves=format.unordered_leaves | unordered)


def _is_variant(field: NestedField) -> bool:
    return isinstance(field.field_type, OpaqueType) and str(field.field_type).lower() == "variant"


def _opaque(fields: Iterable[NestedField]) -> Iterator[NestedField]:
    for field in fields:
        if isinstance(field.field_type, OpaqueType):
            yield field
        yield from _opaque(columns.children(field.field_type))


def _shaped(field: NestedField, shapes: Shapes) -> IcebergType:
    kind = field.field_type
    if _is_variant(field):
        stored = shapes.get(field.field_id, _UNSHREDDED)
        return OpaqueType.stored_as(str(kind), stored)
    if kind.is_primitive or not any(map(_is_variant, _opaque([field]))):
        return kind
    below = shaped(columns.children(kind), shapes)
    if isinstance(kind, ListType):
        return ListType(kind.element_id, below[0].field_type, kind.element_required)
    if isinstance(kind, MapType):
        key, value = (child.field_type for child in below)
        return MapType(kind.key_id, key, kind.value_id, value, kind.value_required)
    return StructType(*below)


def _stored(fields: Iterable[Any], wanted: Mapping[int, str]) -> Iterator[tuple[int, Any]]:
    for field in fields:
        field_id = int((field.metadata or {}).get(columns.FIELD_ID, -1))
        kind = getattr(field.type, "storage_type", field.type)
        below = [kind.field(number) for number in range(kind.num_fields)]
        if field_id not in wanted:
            yield from _stored(below, wanted)
        elif not below or "metadata" not in kind.names:
            raise ValueError(f"its column {field.name!r} is not stored as a variant")
        else:
            yield field_id, kind if "typed_value" in kind.names else _UNSHREDDED


def _annotation(field: NestedField) -> structs.LogicalType:
    if _is_variant(field):
        return structs.LogicalType(variant=structs.VariantType(1))
    name, _, details = str(field.field_type).removesuffix(")").partition("(")
    crs, _, algorithm = (part.strip(" '") for part in details.partition(","))
    stored = None if crs in ("", _USUAL_CRS) else crs.encode()
    if name.strip().lower() == "geometry":
        return structs.LogicalType(geometry=structs.SpatialType(stored))
    if (algorithm := algorithm.lower() or _ALGORITHMS[0]) not in _ALGORITHMS:
        raise unsupported(f"The column {field.name!r} has the type {field.field_type}")
    return structs.LogicalType(geography=structs.SpatialType(stored, _ALGORITHMS.index(algorithm)))
