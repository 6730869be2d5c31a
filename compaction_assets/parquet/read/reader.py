"""Decode a source's rows into the output's columns, in batches of a bounded size."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace
from pyiceberg.io import FileIO

from compaction_assets.parquet.format.footer import footer_bytes, is_familiar, parse_footer
from compaction_assets.parquet.format.leaves import LeafColumn, leaf_count, leaves_by_column
from compaction_assets.parquet.format.structs import ColumnMetaData, FileMetaData, SchemaElement
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.input_file import InputFile, fetch
from compaction_assets.parquet.read.profile import SizeProfile
from compaction_assets.parquet.read.sizes import DecodedSize, decoded_size
from compaction_assets.parquet.read.source import BadFileError, Source, reading

_MAX_BATCH_ROWS = 65_536
_MAX_SLICE_COLUMNS = 1_000
_MAX_REMEMBERED_LEAVES = 2_000
_BYTES_PER_FOOTER_ENTRY = 2_500

Batch = tuple[int, dict[int, Any]]
"""A number of rows, and their arrays by output column."""


@dataclass(frozen=True, slots=True)
class _FileSchema:
    stored: Any
    key_values: Any
    arrow: pa.Schema
    first_leaves: list[int]
    is_flat: bool


class SchemaCache:
    """Most inputs share a schema, and working it out costs as much as decoding a tiny file."""

    def __init__(self) -> None:
        self._recent: list[_FileSchema] = []
        self._last: tuple[list[SchemaElement], list[list[LeafColumn]]] | None = None

    def leaves_of(self, elements: list[SchemaElement]) -> list[list[LeafColumn]]:
        last = self._last
        if last is None or last[0] != elements:
            last = self._last = elements, leaves_by_column(elements)
        return last[1]

    def schema_of(self, reader: Any) -> _FileSchema:
        stored = reader.metadata.schema
        key_values = (reader.metadata.metadata or {}).get(b"ARROW:schema")
        for known in self._recent:
            if known.key_values == key_values and known.stored.equals(stored):
                return known
        arrow = reader.schema_arrow
        counts = [leaf_count(field.type) for field in arrow]
        is_flat = not any(field.type.num_fields for field in arrow)
        schema = _FileSchema(stored, key_values, arrow, [0, *accumulate(counts)], is_flat)
        # It keeps its file's whole footer alive.
        if len(stored) * reader.num_row_groups <= _MAX_REMEMBERED_LEAVES:
            self._recent = [schema, *self._recent[:7]]
        return schema


class SourceReader:
    """Use it inside `reading`, which turns its errors into ones that name the file."""

    def __init__(self, source: Source, file: InputFile, limits: Limits, cache: SchemaCache) -> None:
        self.source, self.file, self._limits, self._cache = source, file, limits, cache
        self._sizes: dict[tuple[int, int], DecodedSize] = {}
        self._tail = file.tail()
        metadata = metadata_of(self.footer) if source.relabel else None
        self._reader = _open(
            file.for_pyarrow(0, 0) if file.is_whole else pa.BufferReader(self._tail),
            metadata=metadata,
        )
        self.metadata = self._reader.metadata
        if self.metadata.num_rows != source.rows:
            raise BadFileError(
                source.location,
                f"it holds {self.metadata.num_rows:,} rows where {source.rows:,} are recorded",
            )
        if source.on_other_size and file.size_bytes != source.size_bytes:
            source.on_other_size(source.location, source.size_bytes, file.size_bytes)
        # The budget allows for one row group's entries with each column.
        entries = max(self.metadata.num_row_groups - 1, 0) * self.metadata.num_columns
        self._footer_bytes = entries * _BYTES_PER_FOOTER_ENTRY
        limits.demand(self._footer_bytes, source.location)
        self._schema = cache.schema_of(self._reader)
        self.schema = self._schema.arrow
        self.mappings = source.map_columns(self.schema)

    @cached_property
    def footer(self) -> FileMetaData:
        relabel = self.source.relabel
        return relabel(self._own_footer) if relabel else self._own_footer

    @cached_property
    def _own_footer(self) -> FileMetaData:
        return parse_footer(self._tail)

    @cached_property
    def is_familiar(self) -> bool:
        return is_familiar(self._own_footer, self._tail)

    @cached_property
    def leaves(self) -> list[list[LeafColumn]]:
        return self._cache.leaves_of(self.footer.schema)

    @cached_property
    def row_ranges(self) -> list[range]:
        """The positions of each row group's rows."""
        counts = [row_group.num_rows for row_group in self.footer.row_groups]
        if sum(counts) != self.source.rows or min(counts, default=0) < 0:
            raise ValueError("its row groups do not add up to its row count")
        ends = accumulate(counts)
        return [range(end - count, end) for count, end in zip(counts, ends, strict=True)]

    def stored(self, row_group: int, column: int) -> list[tuple[LeafColumn, ColumnMetaData]]:
        """The chunks that an output column is made from."""
        position = self.mappings[column].position
        if position is None:
            return []
        first, end = self._schema.first_leaves[position : position + 2]
        metas = [chunk.meta_data for chunk in self.footer.row_groups[row_group].columns[first:end]]
        if not all(metas):
            raise ValueError("a column is encrypted, or has no metadata")
        return list(zip(self.leaves[position], metas, strict=True))

    def decoded_size(self, row_group: int, column: int) -> DecodedSize:
        if known := self._sizes.get((row_group, column)):
            return known
        rows = len(self.row_ranges[row_group])
        stored = self.stored(row_group, column)
        size = DecodedSize(0 if stored else 8 * rows)
        negligible = 4 * self._limits.batch_bytes // min(len(self.mappings), 8)
        for leaf, meta in stored:
            size += decoded_size(self.file, leaf, meta, rows, negligible)
        self._sizes[row_group, column] = size
        return size

    def slices(
        self, row_group: int, columns: Sequence[int]
    ) -> Iterator[tuple[list[int], DecodedSize]]:
        """The columns, as many at a time as decode to about one batch."""
        part: list[int] = []
        total = DecodedSize()
        for column in columns:
            size = self.decoded_size(row_group, column)
            full = total.total_bytes + size.total_bytes > self._limits.batch_bytes
            if part and (full or len(part) == _MAX_SLICE_COLUMNS):
                yield part, total
                part, total = [], DecodedSize()
            part.append(column)
            total += size
        if part:
            yield part, total

    def is_tiny(self) -> bool:
        """Whether it is sure to decode to about one batch at most, whatever its dictionaries."""
        if not (self.file.is_whole and self._schema.is_flat and self.metadata.num_row_groups == 1):
            return False
        widest_row = self.metadata.row_group(0).total_byte_size + 16 * len(self.mappings)
        return bool(self.source.rows * widest_row <= 4 * self._limits.batch_bytes)

    def batches(self) -> Iterator[Batch]:
        """Every live row, in every column."""
        if self.is_tiny():
            yield from self.read_tiny()
            return
        for row_group, rows in enumerate(self.row_ranges):
            if self.source.live_rows(rows):
                yield from self.read(row_group, range(len(self.mappings)))

    def read_tiny(self) -> Iterator[Batch]:
        columns, rows = range(len(self.mappings)), self.source.rows
        return self._decode(
            self._reader, 0, range(rows), columns, max(rows, 1), lambda _: max(rows, 1)
        )

    def read(
        self, row_group: int, columns: Sequence[int], size: DecodedSize | None = None
    ) -> Iterator[Batch]:
        """One row group's live rows in some columns, whose `size` is worked out if not given."""
        rows, batch_bytes = self.row_ranges[row_group], self._limits.batch_bytes
        if size is None:
            size = DecodedSize()
            for column in columns:
                size += self.decoded_size(row_group, column)
        self._limits.demand(self._footer_bytes + size.indivisible_bytes, self.source.location)
        most = max(1, min(int(4 * batch_bytes / max(size.peak_row_bytes, 1)), _MAX_BATCH_ROWS))
        first = 1 if size.is_guess else batch_bytes * len(rows) // max(size.total_bytes, 1)
        reader = self._reader if self.file.is_whole else self._reader_for(row_group, columns)
        profile = self._profile(row_group, columns) if size.total_bytes > 4 * batch_bytes else None

        def most_rows(done: int) -> int:
            return min(most, profile.rows_within(done, 2 * batch_bytes)) if profile else most

        return self._decode(reader, row_group, rows, columns, max(first, 1), most_rows)

    def _profile(self, row_group: int, columns: Sequence[int]) -> SizeProfile | None:
        """Of the large chunks whose rows can differ in size."""
        rows, least = len(self.row_ranges[row_group]), self._limits.batch_bytes // 4
        chunks = [
            (leaf, meta, decoded_size(self.file, leaf, meta, rows, least).total_bytes)
            for column in columns
            if self.decoded_size(row_group, column).total_bytes > least
            for leaf, meta in self.stored(row_group, column)
            if (leaf.is_repeated or leaf.width is None) and self.file.is_near(meta.start, meta.end)
        ]
        return SizeProfile(self.file, chunks, rows) if chunks else None

    def read_dictionaries(self, row_group: int, columns: Sequence[int]) -> dict[int, Any]:
        """All rows of some verbatim text or binary columns, as dictionary arrays."""
        firsts = self._schema.first_leaves
        leaves = [firsts[self.mappings[column].position or 0] for column in columns]
        reader = self._reader_for(
            row_group, columns, metadata=self._plain_metadata, read_dictionary=leaves
        )
        table = reader.read_row_group(row_group, leaves, use_threads=False)
        if len(table) != len(self.row_ranges[row_group]):
            raise ValueError(f"a row group ends after {len(table):,} rows")
        return {
            column: values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
            for column, values in zip(columns, table.columns, strict=True)
        }

    @cached_property
    def _plain_metadata(self) -> Any:
        # A stored Arrow schema would override our wish for dictionaries.
        if self._schema.key_values is None:
            return self.metadata
        return metadata_of(replace(self.footer, key_value_metadata=None))

    def _reader_for(self, row_group: int, columns: Sequence[int], **options: Any) -> Any:
        chunks = [meta for column in columns for _, meta in self.stored(row_group, column)]
        start, end = span_of(chunks)
        if not self.file.holds(start, end) and end - start <= self._limits.read_ahead_bytes:
            self.file.hold(start, end)
        if self.file.holds(start, end) and not options:
            # Opening one takes time in all of the file's columns, however few are read.
            self.file.held_reader = self.file.held_reader or _open(
                self.file.for_pyarrow(start, end), metadata=self.metadata
            )
            return self.file.held_reader
        share = self._limits.read_ahead_bytes // max(len(chunks), 1)
        buffer_size = 0 if self.file.holds(start, end) else max(share, 1024)
        options = {"metadata": self.metadata, "buffer_size": buffer_size, **options}
        return _open(self.file.for_pyarrow(start, end), **options)

    def _decode(
        self,
        reader: Any,
        row_group: int,
        rows: range,
        columns: Sequence[int],
        batch_rows: int,
        most_rows: Callable[[int], int],
    ) -> Iterator[Batch]:
        """`most_rows` limits the batch that follows so many rows."""
        mappings, firsts = self.mappings, self._schema.first_leaves
        wanted = sorted({at for c in columns if (at := mappings[c].position) is not None})
        leaves = [leaf for at in wanted for leaf in range(firsts[at], firsts[at + 1])]
        batch_rows, start = min(batch_rows, most_rows(0)), rows.start
        for batch in reader.iter_batches(batch_rows, [row_group], leaves, use_threads=False):
            span = range(start, start + batch.num_rows)
            stored: dict[int | None, Any] = dict(zip(wanted, batch.columns, strict=True))
            arrays = {
                column: mappings[column].convert(stored.get(mappings[column].position), span)
                for column in columns
            }
            start, live = span.stop, self.source.live_rows(span)
            if self.source.mask and live < len(span):
                kept = self.source.mask.kept(span)
                arrays = {column: array.filter(kept) for column, array in arrays.items()}
            if start < rows.stop:
                row_bytes = (batch.get_total_buffer_size() + 1) / len(span)
                fitting = int(self._limits.batch_bytes / row_bytes)
                batch_rows = max(1, min(fitting, 4 * batch_rows, most_rows(start - rows.start)))
                reader.set_batch_size(batch_rows)
            if live:
                yield live, arrays
        if start != rows.stop:
            raise ValueError(f"it ends after {start:,} rows")


def scan(io: FileIO, sources: Sequence[Source], limits: Limits) -> Iterator[Iterator[Batch]]:
    """Each source's live rows."""
    schemas = SchemaCache()

    def batches(source: Source, file: InputFile) -> Iterator[Batch]:
        with closing(file), reading(source.location):
            yield from SourceReader(source, file, limits, schemas).batches()

    return (batches(*fetched) for fetched in fetch(io, sources, limits))


def span_of(chunks: Sequence[ColumnMetaData]) -> tuple[int, int]:
    """The range of the file that holds these chunks."""
    return min((c.start for c in chunks), default=0), max((c.end for c in chunks), default=0)


def metadata_of(footer: FileMetaData) -> Any:
    return _open(pa.BufferReader(footer_bytes(footer))).metadata


def _open(file: Any, **options: Any) -> Any:
    reader = pq.ParquetReader()
    reader.open(
        file,
        pre_buffer=False,
        # Dictionaries are only read with the small types.
        binary_type=pa.binary() if "read_dictionary" in options else pa.large_binary(),
        list_type=pa.LargeListType,
        # As nanoseconds, dates past the year 2262 overflow without an error.
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
        **options,
    )
    return reader
