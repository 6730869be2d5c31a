"""Encode any of the output's columns into chunks, with pyarrow's writer. Safe on any thread."""

from collections.abc import Collection, Mapping
from io import BytesIO
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from compaction_assets.parquet.format import structs
from compaction_assets.parquet.format.chunks import Chunk, chunk_of
from compaction_assets.parquet.format.footer import parse_footer
from compaction_assets.parquet.format.leaves import leaves_by_column, survey_floats, values_per_row
from compaction_assets.parquet.write.output import BloomFilter, OutputFormat

MAX_ROWS = 2**26
"""The most that pyarrow puts in one row group."""

# A view is a large object, and keeps the whole buffer alive, footer and all.
_WORTH_A_VIEW_BYTES = 4096

Encoded = dict[int, list[Chunk]]
"""A chunk for each leaf, by top-level column."""


class Encoder:
    def __init__(
        self, format: OutputFormat, expected_rows: int, *, old_names: bool, is_thrifty: bool = False
    ) -> None:
        """With `old_names`, dictionary pages are labelled as the format's version 1 did."""
        self.format, self._is_thrifty = format, is_thrifty
        self.fields = list(format.schema)
        self.codec = next(code for code, name in structs.CODECS.items() if name == format.codec)
        self._options: dict[str, Any] = {
            "compression": format.codec,
            "compression_level": format.codec_level,
            "data_page_size": format.page_bytes,
            "max_rows_per_page": format.page_rows,
            # Version 2 gives booleans an encoding that Spark's vectorized reader lacks.
            "data_page_version": "1.0",
            "store_decimal_as_integer": format.decimals_as_integers,
            "store_schema": False,
        }
        self.empty_footer = self._footer_of_empty_file()
        self.leaves = leaves_by_column(self.empty_footer.schema)
        self.has_old_names = old_names and not any(map(_needs_version_2, self.empty_footer.schema))
        if self.has_old_names:
            self._options["version"] = "1.0"
        self.sort_keys = [[leaf.sort_key() for leaf in leaves] for leaves in self.leaves]
        self.expected_rows = expected_rows
        self._bloom_filters: dict[int, dict[int, BloomFilter]] = {}
        placed = [(c, leaf) for c, leaves in enumerate(self.leaves) for leaf in range(len(leaves))]
        for position, bloom in format.bloom_filters.items():
            column, leaf = placed[position]
            self._bloom_filters.setdefault(column, {})[leaf] = bloom

    def needs_one_piece(self, column: int) -> bool:
        """Whether all of a row group's values in this column must be encoded together."""
        return column in self._bloom_filters or column in self.format.categories

    def encode(
        self, arrays: Mapping[int, Any], *, dictionaries: Collection[tuple[int, int]] = ()
    ) -> Encoded:
        """Arrays of one length, by column. Only the (column, leaf) pairs named get a dictionary."""
        if categories := {c: v for c, v in self.format.categories.items() if c in arrays}:
            arrays = {
                c: _coded(a, categories[c]) if c in categories else a for c, a in arrays.items()
            }
            dictionaries = {*dictionaries, *((column, 0) for column in categories)}
        fields = [self.fields[column].with_type(array.type) for column, array in arrays.items()]
        table = pa.Table.from_arrays(list(arrays.values()), schema=pa.schema(fields))
        widest = max(array.get_total_buffer_size() for array in arrays.values())
        given_dictionary = any(pa.types.is_dictionary(field.type) for field in fields)
        filters = self._bloom_filter_options(arrays)
        # Arrow's is quicker, but grows by doubling, and the allocator keeps each size a while.
        sink = BytesIO() if self._is_thrifty else pa.BufferOutputStream()
        with pq.ParquetWriter(
            sink,
            table.schema,
            use_dictionary=[
                b".".join(self.leaves[c][leaf].path).decode() for c, leaf in dictionaries
            ],
            # Past the limit pyarrow would decode a given dictionary, however large that comes out.
            dictionary_pagesize_limit=2**30 if given_dictionary else self.format.dictionary_bytes,
            # A page can only end between two of these.
            write_batch_size=max(
                1, min(self.format.page_bytes * len(table) // (4 * widest + 1), 2**15)
            ),
            # This also makes every page begin at a row.
            write_page_index=True,
            bloom_filter_options=filters or None,
            **self._options,
        ) as writer:
            writer.write_table(table, row_group_size=MAX_ROWS)
        file = memoryview(sink.getvalue()) if self._is_thrifty else _trimmed(sink.getvalue())
        (row_group,) = parse_footer(file).row_groups
        stored, rows = iter(row_group.columns), row_group.num_rows
        encoded = {}
        for column, array in arrays.items():
            encoded[column] = [chunk_of(file, next(stored), rows) for _ in self.leaves[column]]
            for leaf, chunk in enumerate(encoded[column]):
                # pyarrow goes by dotted paths, which two leaves can share.
                if chunk.bloom_filter and leaf not in self._bloom_filters.get(column, ()):
                    chunk.bloom_filter = None
                if chunk.size_bytes < _WORTH_A_VIEW_BYTES:
                    chunk.parts = [bytes(part) for part in chunk.parts]
            for leaf, nans, zeros in survey_floats(array):
                encoded[column][leaf].nans, encoded[column][leaf].zeros = nans, zeros
        return encoded

    def append(self, encoded: Encoded, more: Encoded) -> None:
        for column, chunks in more.items():
            if (earlier := encoded.setdefault(column, chunks)) is not chunks:
                for chunk, rest, key in zip(earlier, chunks, self.sort_keys[column], strict=True):
                    chunk.extend(rest, key)

    def _bloom_filter_options(self, arrays: Mapping[int, Any]) -> dict[str, Any]:
        """Sized as if no value repeated. pyarrow then folds each to fit those that it has seen."""
        options = {}
        for column in self._bloom_filters.keys() & arrays.keys():
            counts = [int(per_row.sum()) for per_row in values_per_row(arrays[column])]
            for leaf, bloom in self._bloom_filters[column].items():
                values = min(bloom.distinct_values or counts[leaf], bloom.capacity)
                options[b".".join(self.leaves[column][leaf].path).decode()] = {
                    "fpp": bloom.false_positive_rate,
                    "ndv": max(1, values),
                }
        return options

    def _footer_of_empty_file(self) -> structs.FileMetaData:
        sink = pa.BufferOutputStream()
        pq.ParquetWriter(sink, self.format.schema, **self._options).close()
        return parse_footer(memoryview(sink.getvalue()).cast("B"))


def _coded(array: Any, categories: Any) -> Any:
    if pa.types.is_dictionary(array.type):
        array = array.cast(categories.type)
    indices = pc.index_in(array, categories)
    if indices.null_count != array.null_count:
        raise AssertionError("A value is missing from its column's categories")
    whole = indices.combine_chunks() if isinstance(indices, pa.ChunkedArray) else indices
    return pa.DictionaryArray.from_arrays(whole, categories)


def _trimmed(buffer: Any) -> memoryview:
    """A stream's buffer grows by doubling, so up to half of it would be held for nothing."""
    copy = memoryview(pa.allocate_buffer(buffer.size)).cast("B")
    copy[:] = memoryview(buffer).cast("B")
    return copy.toreadonly()


def _needs_version_2(element: structs.SchemaElement) -> bool:
    logical = element.logical_type or structs.LogicalType()
    moment = logical.timestamp or logical.time
    return bool(moment and moment.unit.nanos) or bool(logical.integer)
