"""Map a file's columns onto the table's, by field id at every depth.

pyiceberg's own projection turns null lists and maps into empty ones, so it is not used. A value
that cannot be carried over exactly raises `MappingError`, and the caller names the file.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.types import DecimalType, ListType, NestedField, StructType

from compaction_assets.iceberg.columns import FIELD_ID, arrow_schema, children
from compaction_assets.iceberg.compat.types import OpaqueType
from compaction_assets.parquet.read.nulls import null_array, without_nulls
from compaction_assets.parquet.read.source import ColumnMapping, MappingError

Convert = Callable[[Any, int, Any], Any]
"""Takes the file's values (or None), their number, and a mask of those under a null struct."""

Names = Sequence[MappedField] | None

_FIX_MAPPING = "Correct the table property schema.name-mapping.default, and run again"
_AVOID = "Rewrite it with another engine, or leave its partition out with the where option"

_LARGE = {
    pa.string(): pa.large_string(),
    pa.string_view(): pa.large_string(),
    pa.binary(): pa.large_binary(),
    pa.binary_view(): pa.large_binary(),
}
_FAMILIES = (
    (pa.types.is_integer,),
    (pa.types.is_floating,),
    (pa.types.is_decimal,),
    (pa.types.is_time,),
    (pa.types.is_timestamp,),
    (pa.types.is_date,),
    (
        pa.types.is_string,
        pa.types.is_large_string,
        pa.types.is_string_view,
        pa.types.is_binary,
        pa.types.is_large_binary,
        pa.types.is_binary_view,
        pa.types.is_fixed_size_binary,
    ),
)


@dataclass(frozen=True, slots=True)
class _Found:
    position: int
    field: pa.Field
    names: Names


class Projection:
    """The mapping onto some of a table's columns, worked out once for each distinct file schema."""

    def __init__(
        self,
        fields: Sequence[NestedField],
        name_mapping: Names,
        partition_values: Mapping[int, Any],
    ) -> None:
        self._fields, self._name_mapping = fields, name_mapping
        self._partition_values = partition_values
        self.schema = arrow_schema(fields)
        self._recent: list[tuple[pa.Schema, list[Any], list[ColumnMapping]]] = []

    def map_columns(self, file_schema: pa.Schema) -> list[ColumnMapping]:
        for known, _, mappings in self._recent:
            if known is file_schema:
                return mappings
        ids = field_ids(file_schema)
        for known, known_ids, mappings in self._recent:
            if known_ids == ids and known.equals(file_schema):
                return mappings
        mappings = self._compile(file_schema, has_ids=any(id is not None for id in ids))
        self._recent = [
            (file_schema, ids, mappings),
            *self._recent[: min(7, 5_000 // len(self._fields))],
        ]
        return mappings

    def _compile(self, file_schema: pa.Schema, *, has_ids: bool) -> list[ColumnMapping]:
        if not has_ids and self._name_mapping is None:
            raise MappingError(
                "it has no field ids to find its columns by. "
                "Set the table property schema.name-mapping.default, and run again"
            )
        found = self._match(self._fields, file_schema, None if has_ids else self._name_mapping)
        mappings = []
        for field, wanted in zip(self._fields, self.schema, strict=True):
            source = found.get(field.field_id)
            convert = _top_level(self._converter(field, wanted.type, source))
            if source is None:
                mappings.append(ColumnMapping(None, convert))
            else:
                replaced = source.names is not None and field.field_id in self._partition_values
                verbatim = not replaced and _is_verbatim(source.field, wanted)
                mappings.append(ColumnMapping(source.position, convert, verbatim))
        return mappings

    def _match(self, fields: Sequence[NestedField], stored: Any, names: Names) -> dict[int, _Found]:
        """The stored columns of one struct, by field id."""
        mapped = {name: entry for entry in names or () for name in entry.names}
        found: dict[int, _Found] = {}
        strays: dict[str, str] = {}
        remedy = _AVOID if names is None else _FIX_MAPPING
        for position, column in enumerate(stored):
            entry = mapped.get(column.name)
            field_id = _field_id(column) if entry is None else entry.field_id
            if field_id is None:
                strays[column.name.lower()] = column.name
            elif field_id in found:
                raise MappingError(
                    f"its columns {found[field_id].field.name!r} and {column.name!r} "
                    f"both have the field id {field_id}. {remedy}"
                )
            else:
                found[field_id] = _Found(position, column, None if entry is None else entry.fields)
        # Some readers find such a column by name and others see nulls. A rewrite would erase it.
        for field in fields:
            known = field.field_id in found or field.field_id in self._partition_values
            if not known and (stray := strays.get(field.name.lower())):
                raise MappingError(
                    f"its column {stray!r} has no field id that ties it to the table's "
                    f"{field.name!r}, so those values would be lost. {remedy}"
                )
        return found

    def _converter(self, field: NestedField, wanted: Any, source: _Found | None) -> Convert:
        by_name = source is not None and source.names is not None
        if source is None or (by_name and field.field_id in self._partition_values):
            convert = self._filler(field, wanted)
        elif pa.types.is_null(source.field.type):
            convert = _nulls(wanted)
        elif isinstance(field.field_type, OpaqueType) and pa.types.is_struct(wanted):
            convert = _variant(field, wanted)
        elif field.field_type.is_primitive:
            convert = _caster(field, source.field.type, wanted)
        elif isinstance(field.field_type, StructType):
            convert = self._struct(field, wanted, source)
        else:
            convert = self._repeated(field, wanted, source)
        return _requiring(field, convert) if field.required else convert

    def _filler(self, field: NestedField, wanted: Any) -> Convert:
        value = self._partition_values.get(field.field_id, field.initial_default)
        if value is not None and field.field_type.is_primitive:
            scalar = _scalar(value, field, wanted)
            return lambda _, size, __: _with_type(pa.repeat(scalar, size), wanted)
        below = children(field.field_type) if isinstance(field.field_type, StructType) else []
        if below and (value is not None or self._holds_partition_value(field)):
            fillers = [self._converter(c, w.type, None) for c, w in zip(below, wanted, strict=True)]
            return lambda _, size, hidden: pa.StructArray.from_arrays(
                [fill(None, size, hidden) for fill in fillers], fields=list(wanted)
            )
        return _nulls(wanted)

    def _holds_partition_value(self, field: NestedField) -> bool:
        return self._partition_values.get(field.field_id) is not None or any(
            map(self._holds_partition_value, children(field.field_type))
        )

    def _struct(self, field: NestedField, wanted: Any, source: _Found) -> Convert:
        if not pa.types.is_struct(source.field.type):
            raise _mismatch(field, source.field.type)
        below = children(field.field_type)
        found = self._match(below, source.field.type, source.names)
        parts = []
        for child, want in zip(below, wanted, strict=True):
            at = found.get(child.field_id)
            parts.append((at, self._converter(child, want.type, at)))

        def convert(array: Any, size: int, hidden: Any) -> Any:
            nulls = array.is_null() if array.null_count else None
            if nulls is not None:
                hidden = nulls if hidden is None else pc.or_(hidden, nulls)
            values = [part(at and array.field(at.position), size, hidden) for at, part in parts]
            return pa.StructArray.from_arrays(values, fields=list(wanted), mask=nulls)

        return convert

    def _repeated(self, field: NestedField, wanted: Any, source: _Found) -> Convert:
        stored = source.field.type
        is_list = isinstance(field.field_type, ListType)
        if is_list and stored.num_fields == 1 and hasattr(stored, "value_field"):
            inner, wanted_inner = [stored.value_field], [wanted.value_field]
            plain = pa.large_list(stored.value_field)
        elif not is_list and pa.types.is_map(stored):
            inner = [stored.key_field, stored.item_field]
            wanted_inner, plain = [wanted.key_field, wanted.item_field], stored
        else:
            raise _mismatch(field, stored)
        parts = []
        for child, want, item in zip(children(field.field_type), wanted_inner, inner, strict=True):
            # Elements, keys and values are never dropped or replaced, so position tells them apart.
            names = source.names and next(
                (m.fields for m in source.names if m.field_id == child.field_id), ()
            )
            parts.append(self._converter(child, want.type, _Found(0, item, names)))

        def convert(array: Any, size: int, _: Any) -> Any:
            if pa.types.is_fixed_size_list(array.type):
                # Its null lists take up room, which taking the others leaves behind.
                present = pc.if_else(array.is_valid(), pa.arange(0, size), None)
                nullable = pa.large_list(array.type.value_field.with_nullable(True))
                array = array.cast(nullable).take(present)
            elif array.type != plain:
                array = array.cast(plain)
            items = array.values
            if is_list:
                items = parts[0](items, len(items), None)
            else:
                pair = [part(items.field(n), len(items), None) for n, part in enumerate(parts)]
                items = pa.StructArray.from_arrays(pair, fields=wanted_inner)
            return pa.Array.from_buffers(
                wanted, size, array.buffers()[:2], offset=array.offset, children=[items]
            )

        return convert


def _top_level(convert: Convert) -> Callable[[Any, range], Any]:
    return lambda array, rows: convert(array, len(rows), None)


def _is_verbatim(stored: pa.Field, wanted: pa.Field) -> bool:
    if stored.nullable and not wanted.nullable:
        return False
    have, want = _storage_type(stored.type), _storage_type(wanted.type)
    if want.num_fields:
        pairs = ((have.field(n), want.field(n)) for n in range(want.num_fields))
        return have.num_fields == want.num_fields and all(
            # The parts of a variant have no ids, nor do a map's entries, whose name varies.
            (
                pa.types.is_map(want)
                or (_field_id(ours) or ours.name) == (_field_id(theirs) or theirs.name)
            )
            and _is_verbatim(theirs, ours)
            for theirs, ours in pairs
        )
    have = have.value_type if pa.types.is_dictionary(have) else have
    if pa.types.is_timestamp(have) and pa.types.is_timestamp(want):
        return bool(have.unit == want.unit)
    return bool(_LARGE.get(have, have) == want)


def field_ids(fields: Any) -> list[Any]:
    ids = []
    for field in fields:
        ids.append(_field_id(field))
        ids += field_ids(field.type.field(n) for n in range(field.type.num_fields))
    return ids


def _field_id(field: pa.Field) -> int | None:
    text = (field.metadata or {}).get(FIELD_ID)
    return int(text) if text else None


def _nulls(wanted: Any) -> Convert:
    return lambda _, size, __: null_array(wanted, size)


def _requiring(field: NestedField, convert: Convert) -> Convert:
    def checked(array: Any, size: int, hidden: Any) -> Any:
        values = convert(array, size, hidden)
        if not values.null_count:
            return values
        if hidden is None or pc.any(pc.and_not(values.is_null(), hidden)).as_py():
            raise MappingError(
                f"it lacks values for the required column {field.name!r}. "
                "Make that column optional, and run again"
            )
        return without_nulls(values)

    return checked


def _variant(field: NestedField, wanted: Any) -> Convert:
    """Its parts have names and no ids. `wanted` was found to fit every file of the group."""

    def convert(array: Any, _: int, __: Any) -> Any:
        array = getattr(array, "storage", array)
        if not set(array.type.names) <= set(wanted.names):
            raise MappingError(
                f"its variant {field.name!r} is shredded but has no field id. {_AVOID}"
            )
        parts = [array.field(part.name).cast(part.type) for part in wanted]
        if any(
            not part.nullable and pc.any(pc.and_(values.is_null(), array.is_valid())).as_py()
            for values, part in zip(parts, wanted, strict=True)
        ):
            raise MappingError(f"a variant in its column {field.name!r} has no value. {_AVOID}")
        parts = [a if f.nullable else without_nulls(a) for a, f in zip(parts, wanted, strict=True)]
        return pa.StructArray.from_arrays(parts, fields=list(wanted), mask=array.is_null())

    return convert


def _caster(field: NestedField, stored: Any, wanted: Any) -> Convert:
    if stored == wanted:
        return lambda array, _, __: array
    plain = _storage_type(stored.value_type if pa.types.is_dictionary(stored) else stored)
    target = _storage_type(wanted)
    related = plain == target or any(
        any(test(plain) for test in family) and any(test(target) for test in family)
        for family in _FAMILIES
    )
    narrows = pa.types.is_floating(plain) and related and plain.bit_width > target.bit_width
    # Java takes the stored digits at the table's scale, where other readers convert them.
    rescales = pa.types.is_decimal(plain) and related and plain.scale != target.scale
    adds_time = pa.types.is_date(plain) and pa.types.is_timestamp(target)
    if narrows or rescales or not (related or adds_time):
        raise _mismatch(field, stored)

    def convert(array: Any, _: int, __: Any) -> Any:
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        try:
            return _with_type(getattr(array, "storage", array).cast(target), wanted)
        except pa.ArrowInvalid as error:
            raise MappingError(
                f"its column {field.name!r} would lose data ({error}). {_AVOID}"
            ) from error

    return convert


def _scalar(value: Any, field: NestedField, wanted: Any) -> pa.Scalar:
    if isinstance(field.field_type, DecimalType) and isinstance(value, int):
        value = Decimal(f"{value}e-{field.field_type.scale}")
    return pa.scalar(value.bytes if isinstance(value, UUID) else value, _storage_type(wanted))


def _storage_type(arrow_type: Any) -> Any:
    return getattr(arrow_type, "storage_type", arrow_type)


def _with_type(array: Any, wanted: Any) -> Any:
    return array if array.type == wanted else pa.ExtensionArray.from_storage(wanted, array)


def _mismatch(field: NestedField, stored: Any) -> MappingError:
    return MappingError(
        f"it stores the column {field.name!r} as {stored}, not as {field.field_type}. {_AVOID}"
    )
