"""Find the rows that equality deletes remove, from the inputs' key columns alone.

Each delete file is read once. Keys that do not fit in memory are matched in several passes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.io import FileIO
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField, StructType
from pyroaring import BitMap64

from compaction_assets.engine.ordering import float_bits
from compaction_assets.errors import UnsupportedTableError
from compaction_assets.iceberg.deletes.key_sieve import KeySieve, taken
from compaction_assets.iceberg.deletes.position_deletes import first_rows
from compaction_assets.iceberg.manifests.entries import Entry
from compaction_assets.iceberg.projection import Names, Projection, field_ids
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.mask import Numbers, bitmap_of
from compaction_assets.parquet.read.reader import scan
from compaction_assets.parquet.read.source import ColumnMapping, Source

# Hash tables hold a copy of the keys, and double in size as they grow.
_COPIES, _BYTES_PER_KEY_COLUMN = 4, 100
_BYTES_PER_LOOK_UP = 40


@dataclass(frozen=True, slots=True)
class _Keys:
    """Keys of some rows of one file."""

    columns: list[Any]
    sequence_number: int
    rows: range | Numbers

    def __len__(self) -> int:
        return len(self.columns[0])

    def numbers(self) -> Numbers:
        rows = self.rows
        return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows

    def bytes_to_index(self) -> int:
        return self._bytes(_COPIES, _BYTES_PER_KEY_COLUMN)

    def bytes_to_look_up(self) -> int:
        return self._bytes(1, _BYTES_PER_LOOK_UP)

    def _bytes(self, copies: int, per_value: int) -> int:
        stored: int = sum(column.get_total_buffer_size() for column in self.columns)
        return copies * stored + per_value * len(self) * len(self.columns)


@dataclass(frozen=True, slots=True, kw_only=True)
class EqualityMatcher:
    io: FileIO
    schemas: Sequence[Schema]
    """Newest first. A key may be a column that was dropped since."""
    name_mapping: Names
    partition_values: Mapping[int, Any]
    limits: Limits
    heartbeat: Callable[[int], None]

    def deleted_rows(
        self, inputs: Sequence[Entry], deletes: Iterable[Entry], first_row: int = 0
    ) -> BitMap64:
        """Numbered across the inputs."""
        by_key: dict[frozenset[int], list[Entry]] = defaultdict(list)
        for delete in sorted(deletes, key=lambda delete: -delete.sequence_number):
            by_key[frozenset(delete.equality_ids)].append(delete)
        deleted = BitMap64()
        for ids, files in by_key.items():
            fields = [self._key_field(field_id, files[0]) for field_id in sorted(ids or {-1})]
            stored = Projection(fields, self.name_mapping, self.partition_values).map_columns
            complete = _demanding(Projection(fields, self.name_mapping, {}), ids)
            keys = self._read([(file, 0) for file in files], complete)
            for part in _in_parts(keys, _Keys.bytes_to_index, self.limits.row_group_bytes):
                newest = part[0].sequence_number
                placed = zip(inputs, first_rows(inputs), strict=True)
                older = [
                    (e, first_row + first) for e, first in placed if e.sequence_number < newest
                ]
                sieve = KeySieve((keys.columns for keys in part), sum(map(len, part)))
                index, batches = _KeyIndex(part), _sifted(self._read(older, stored), sieve)
                for rows in _in_parts(batches, _Keys.bytes_to_look_up, self.limits.segment_bytes):
                    deleted |= bitmap_of(index.deleted_among(rows))
                del index, sieve
        return deleted

    def _read(self, files: Sequence[tuple[Entry, int]], map_columns: Any) -> Iterator[_Keys]:
        sources = [
            Source(
                location=e.location, size_bytes=e.size_bytes, rows=e.rows, map_columns=map_columns
            )
            for e, _ in files
        ]
        for (entry, row), batches in zip(files, scan(self.io, sources, self.limits), strict=True):
            for count, arrays in batches:
                columns = [key for array in arrays.values() for key in _comparable(array)]
                yield _Keys(columns, entry.sequence_number, range(row, row + count))
                row += count
                self.heartbeat(0)

    def _key_field(self, field_id: int, delete: Entry) -> NestedField:
        for schema in self.schemas:
            if found := _path_to(field_id, schema.fields):
                return found
        raise UnsupportedTableError(
            f"The delete file {delete.location} compares field {field_id}, but the table never had "
            "a primitive column with that id. The table is unchanged; use another engine for it."
        )


class _KeyIndex:
    """The newest delete of each key. Null matches null, which an ordinary join gets wrong."""

    def __init__(self, newest_first: list[_Keys]) -> None:
        """Empties the list, to free its memory."""
        ages = _per_row(newest_first, [keys.sequence_number for keys in newest_first])
        columns = _columns(newest_first)
        newest_first.clear()
        # A key of several columns is numbered a column at a time, so that it stays one integer.
        self._steps: list[tuple[Any, Any]] = []
        self._keys = columns[0]
        for column in columns[1:]:
            left, right = _numbered(self._keys), _numbered(column)
            self._steps.append((left.dictionary, right.dictionary))
            self._keys = _paired(left.indices, right.indices)
        self._ages = pa.array(ages)

    def deleted_among(self, rows: list[_Keys]) -> Numbers:
        keys, *others = _columns(rows)
        for (left, right), column in zip(self._steps, others, strict=True):
            # A null here means "not found", and the paired delete keys have none to match it.
            keys = _paired(pc.index_in(keys, left), pc.index_in(column, right))
        # Of equal keys this finds the first.
        newest = self._ages.take(pc.index_in(keys, self._keys)).fill_null(-1).to_numpy()
        hits = np.flatnonzero(newest > _per_row(rows, [part.sequence_number for part in rows]))
        del keys, newest
        numbers: Numbers = np.concatenate([part.numbers() for part in rows])[hits]
        rows.clear()
        return numbers


def _sifted(batches: Iterable[_Keys], sieve: KeySieve) -> Iterator[_Keys]:
    for keys in batches:
        passing = sieve.passing(keys.columns)
        if passing is None:
            yield keys
        elif len(passing):
            columns = [taken(column, passing) for column in keys.columns]
            yield _Keys(columns, keys.sequence_number, keys.numbers()[passing])


def _numbered(column: Any) -> Any:
    return column.dictionary_encode(null_encoding="encode").combine_chunks()


def _paired(left: Any, right: Any) -> Any:
    return pa.chunked_array(pc.add(pc.multiply(left.cast("int64"), 2**32), right), pa.int64())


def _columns(parts: Sequence[_Keys]) -> list[Any]:
    return [pa.chunked_array(c) for c in zip(*(part.columns for part in parts), strict=True)]


def _per_row(parts: Sequence[_Keys], values: list[int]) -> Numbers:
    return np.repeat(np.array(values, np.int64), [len(part) for part in parts])


def _in_parts(
    batches: Iterable[_Keys], cost: Callable[[_Keys], int], limit_bytes: int
) -> Iterator[list[_Keys]]:
    part: list[_Keys] = []
    room = limit_bytes
    for keys in batches:
        part.append(keys)
        room -= cost(keys)
        if room <= 0:
            yield part
            part, room = [], limit_bytes
    if part:
        yield part


def _path_to(field_id: int, fields: Sequence[NestedField]) -> NestedField | None:
    """The top-level column that holds a key, with all else cut away and nothing required."""
    for field in fields:
        if field.field_id == field_id and field.field_type.is_primitive:
            return field.model_copy(update={"required": False})
        if isinstance(field.field_type, StructType) and (
            below := _path_to(field_id, field.field_type.fields)
        ):
            return field.model_copy(update={"required": False, "field_type": StructType(below)})
    return None


def _comparable(array: Any) -> Iterator[Any]:
    if pa.types.is_struct(array.type):
        # To Java, a null struct differs from a struct of nulls.
        yield array.is_valid()
        yield from _comparable(array.flatten()[0])
    elif pa.types.is_floating(array.type):
        yield float_bits(array)
    else:
        yield getattr(array, "storage", array)


def _demanding(projection: Projection, ids: frozenset[int]) -> Any:
    """A key that a delete file lacks would read as null, and delete the wrong rows."""
    checked: list[pa.Schema] = []

    def map_columns(file_schema: pa.Schema) -> list[ColumnMapping]:
        mappings = projection.map_columns(file_schema)
        if not (checked and checked[0] is file_schema):
            stored = set(field_ids(file_schema)) - {None}
            if (stored and not ids <= stored) or any(m.position is None for m in mappings):
                raise ValueError("it lacks a column that its equality_ids name")
            checked[:] = [file_schema]
        return mappings

    return map_columns
