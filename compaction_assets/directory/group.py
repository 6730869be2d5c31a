"""One file group of a directory, as sources to read and a format to write."""

from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Raw
from msgspec.structs import replace

from compaction_assets import storage
from compaction_assets.directory import sorting
from compaction_assets.directory.footers import ARROW_SCHEMA, STAMP_KEY, Stamp
from compaction_assets.directory.payloads import payload_of
from compaction_assets.directory.schema import arrow_schema, conversion, nesting
from compaction_assets.directory.schema.categories import categories_of
from compaction_assets.directory.schema.column_types import LeafType
from compaction_assets.directory.schema.range_index import RangeIndex
from compaction_assets.directory.stores.store import Store, name_of
from compaction_assets.directory.survey import Described, Describer, Layout, Union
from compaction_assets.model import FileGroup
from compaction_assets.parquet.format import structs
from compaction_assets.parquet.format.leaves import leaves_by_column
from compaction_assets.parquet.format.structs import FileMetaData
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.reader import metadata_of
from compaction_assets.parquet.read.source import ColumnMapping, Source, reading
from compaction_assets.parquet.write.output import BloomFilter, OutputFormat, WrittenFile
from compaction_assets.policy import Policy
from compaction_assets.target import OpenGroup

# An input does not record its rate. This one is the default of parquet-java and of DuckDB.
_BLOOM_FILTER = BloomFilter(false_positive_rate=0.01, distinct_values=None, max_bytes=128 * 2**20)


class DirectoryGroup:
    def __init__(self, store: Store, group: FileGroup) -> None:
        self._store, self._group, self._payload = store, group, payload_of(group)
        self._union, self._files = Union(), list[tuple[str, int, Layout, RangeIndex | None]]()
        self._bloom_filtered: set[str] = set()
        for location, file in zip(group.locations, self._described(), strict=True):
            self._union.add(file)
            self._bloom_filtered |= file.bloom_filtered
            self._files.append((location, file.rows, file.layout, file.index))
        self._carriers = pa.schema([column.carrier() for column in self._union.shape])
        self._categories: dict[int, Any] = {}

    def open(self, policy: Policy, limits: Limits) -> OpenGroup:
        sources = self._sources()
        self._categories |= categories_of(self._store.io, sources, self._union.shape, limits)
        return OpenGroup(
            sources=sources,
            output_format=self._output_format(),
            arrangement=sorting.arrangement_of(self._union.shape, policy),
            output_payload=self._sealed,
        )

    def _output_format(self) -> OutputFormat:
        named = [pair for column in self._union.shape for pair in column.leaves()]
        leaves = [leaf for _, leaf in named]
        return OutputFormat(
            decimals_as_integers=not any(leaf.is_small_decimal_in_bytes for leaf in leaves),
            schema=self._carriers,
            codec=None,
            categories=self._categories,
            bloom_filters={
                position: _BLOOM_FILTER
                for position, (path, leaf) in enumerate(named)
                if path in self._bloom_filtered and leaf.takes_bloom_filter
            },
            unordered_leaves=frozenset(n for n, leaf in enumerate(leaves) if not leaf.has_bounds),
            proves_copies=True,
            text_leaves=frozenset(n for n, leaf in enumerate(leaves) if leaf.is_text),
            relabel=self._annotated,
        )

    def _sources(self) -> list[Source]:
        @cache
        def mappings(layout: Layout) -> list[ColumnMapping]:
            return conversion.mappings_for(layout.shape, self._union.shape, self._carriers)

        def source(location: str, rows: int, layout: Layout, index: RangeIndex | None) -> Source:
            def map_columns(_: pa.Schema) -> list[ColumnMapping]:
                if not index:
                    return mappings(layout)
                last = len(layout.shape) - 1
                return [index.mapping() if m.position == last else m for m in mappings(layout)]

            return Source(
                location=location,
                size_bytes=self._payload.inputs[name_of(location)].size_bytes,
                rows=rows,
                map_columns=map_columns,
                relabel=conversion.as_carriers,
            )

        return [source(*file) for file in self._files if file[1]]

    def _sealed(self, written: WrittenFile) -> Raw:
        # Here, so that other groups work while the disk catches up.
        self._store.seal(written.location, self._group.locations)
        return Raw(b"{}")

    def _described(self) -> Iterator[Described]:
        describer = Describer(self._store)

        def describe(location: str) -> Described:
            with reading(location):
                return describer.describe(location)

        return storage.concurrently(describe, self._group.locations, self._store.requests_at_once)

    def _annotated(self, footer: FileMetaData) -> FileMetaData:
        """The footer of a file of carriers, saying again what its values are."""
        union = self._union.shape
        leaves = [leaf for column in union for _, leaf in column.leaves()]
        waiting = iter(leaves)
        schema = [e if e.num_children else next(waiting).annotated(e) for e in footer.schema]
        nested = map(nesting.restored, nesting.by_column(schema), (c.elements for c in union))
        schema = [schema[0], *chain.from_iterable(nested)]
        paths = [leaf.path for column in leaves_by_column(schema) for leaf in column]
        row_groups = [
            replace(group, columns=list(map(_annotated_chunk, group.columns, leaves, paths)))
            for group in footer.row_groups
        ]
        counts = {union[column].name: len(found) for column, found in self._categories.items()}
        entries = self._union.key_values.for_output(union, footer.num_rows, counts)
        if self._union.key_values.has_arrow_schema:
            bare = metadata_of(replace(footer, schema=schema, row_groups=[], num_rows=0))
            plain = bare.schema.to_arrow_schema()
            entries[ARROW_SCHEMA] = arrow_schema.encoded(union, plain, entries, counts)
        stamp = Stamp(
            group_id=self._payload.id,
            parts=self._payload.parts,
            fingerprint=self._group.fingerprint,
        )
        entries[STAMP_KEY] = msgspec.json.encode(stamp)
        pairs = [structs.KeyValue(key, value) for key, value in entries.items()]
        return replace(footer, schema=schema, row_groups=row_groups, key_value_metadata=pairs)


def _annotated_chunk(
    chunk: structs.ColumnChunk, leaf: LeafType, path: list[bytes]
) -> structs.ColumnChunk:
    meta = replace(chunk.meta_data, path_in_schema=path)
    if leaf.stored and not leaf.has_bounds:
        meta = replace(meta, type=leaf.stored.type)
    return replace(chunk, meta_data=meta)
